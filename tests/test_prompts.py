import pytest
from tiny import BOS, CHAT, make_tokenizer

from lit_mogrpo.errors import InputError
from lit_mogrpo.lm.prompts import PromptEncoder

USER = {"role": "user", "content": "hi"}


def encoder(template=None, prompt_format="auto", adds_bos=True):
    return PromptEncoder(make_tokenizer(adds_bos, template), prompt_format, context=50, max_new_tokens=10)


@pytest.mark.parametrize(
    ("template", "prompt"),
    [(None, "hi"), (None, "<s>hi"), (CHAT, "hi"), (CHAT, [USER]), ("{{ bos_token }}" + CHAT, [USER])],
)
def test_bos_comes_exactly_once(template, prompt):
    (ids,) = encoder(template)([prompt])
    assert ids[0] == BOS
    assert ids.count(BOS) == 1


@pytest.mark.parametrize("template", [None, CHAT])
def test_a_model_that_uses_no_bos_gets_none(template):
    assert BOS not in encoder(template, adds_bos=False)(["hi"])[0]


@pytest.mark.parametrize(
    ("prompt_format", "prompt", "text"),
    [
        ("auto", "hi", "<s>user:hi\nbot:"),
        ("plain", "hi", "<s>hi"),
        ("auto", [USER, {"role": "assistant", "content": "well"}], "<s>user:hi\nassistant:well"),
    ],
)
def test_prompts_are_rendered_by_format(prompt_format, prompt, text):
    encode = encoder(CHAT, prompt_format)
    assert encode.tokenizer.decode(encode([prompt])[0]) == text


def test_chat_needs_a_template():
    with pytest.raises(InputError, match="chat template"):
        encoder(prompt_format="chat")
    with pytest.raises(InputError, match="chat template"):
        encoder()([[USER]])


def test_a_template_that_refuses_a_chat_is_quoted():
    with pytest.raises(InputError, match="no system role"):
        encoder("{{ raise_exception('no system role') }}").check([[USER]])


@pytest.mark.parametrize(("template", "room"), [(None, 39), (CHAT, 29)])
def test_the_check_finds_the_first_prompt_that_does_not_fit(template, room):
    encoder(template).check(["a", "b" * room])
    with pytest.raises(InputError, match=r"'bbbb.*too long: its 41 tokens.*50 positions"):
        encoder(template).check(["a", "b" * (room + 1)])
