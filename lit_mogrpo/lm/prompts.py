"""From prompts to token ids."""

from collections.abc import Iterable, Sequence
from typing import Any

from jinja2 import TemplateError

from lit_mogrpo.errors import InputError, require
from lit_mogrpo.types import Prompt

CHECKED_AT_ONCE = 128


class PromptEncoder:
    """Applies the chat template, sees to it that BOS comes once, and refuses what the model cannot hold.

    With `prompt_format="auto"`, text becomes a user's message if the tokenizer has a chat template. `"chat"`
    insists on that, and `"plain"` gives text to the model as it is.
    """

    def __init__(self, tokenizer: Any, prompt_format: str, context: int | None, max_new_tokens: int) -> None:
        require(
            prompt_format != "chat" or tokenizer.chat_template,
            "model.prompt_format=chat needs a chat template, and this model's tokenizer has none.",
        )
        self.tokenizer, self.context, self.max_new_tokens = tokenizer, context, max_new_tokens
        self.chat = prompt_format != "plain" and bool(tokenizer.chat_template)
        uses_bos = tokenizer("a").input_ids[:1] == [tokenizer.bos_token_id]
        self._bos = [tokenizer.bos_token_id] if uses_bos else []

    def __call__(self, prompts: Sequence[Prompt]) -> list[list[int]]:
        texts = [self._render(prompt) for prompt in prompts]
        encoded = self.tokenizer(texts, add_special_tokens=False, verbose=False).input_ids
        encoded = [ids if ids[: len(self._bos)] == self._bos else self._bos + ids for ids in encoded]
        for prompt, ids in zip(prompts, encoded, strict=True):
            if not ids:
                raise InputError(f"The prompt {prompt!r:.60} has no tokens.")
            if self.context is not None and len(ids) + self.max_new_tokens > self.context:
                raise InputError(
                    f"The prompt starting {prompt!r:.60} is too long: its {len(ids)} tokens and "
                    f"rollout.max_new_tokens={self.max_new_tokens} exceed the {self.context} positions "
                    "that the model can be trained on. Shorten or remove it, or lower rollout.max_new_tokens."
                )
        return encoded

    def check(self, prompts: Iterable[Prompt]) -> None:
        """Raise now what encoding any of `prompts` would raise later, without encoding all of them.

        A token covers at least a byte, so a prompt with few bytes fits if one of the same shape does.
        """
        overheads: dict[tuple[str, ...], int] = {}
        doubtful: list[Prompt] = []
        for prompt in prompts:
            if isinstance(prompt, str):
                shape, size = tuple[str, ...](), len(prompt.encode())
            else:
                shape, size = tuple(message["role"] for message in prompt), len(str(prompt).encode())
            if shape not in overheads:
                overheads[shape] = len(self([prompt])[0])
            elif self.context is not None and overheads[shape] + size + self.max_new_tokens > self.context:
                doubtful.append(prompt)
        for start in range(0, len(doubtful), CHECKED_AT_ONCE):
            self(doubtful[start : start + CHECKED_AT_ONCE])

    def _render(self, prompt: Prompt) -> str:
        if not self.chat:
            if isinstance(prompt, str):
                return prompt
            raise InputError(
                "A prompt is a list of chat messages, but the model has no chat template or "
                "model.prompt_format is plain. Use an instruction-tuned model, or text prompts."
            )
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        unfinished = messages[-1]["role"] == "assistant"
        try:
            return self.tokenizer.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=not unfinished,
                continue_final_message=unfinished,
            )
        except TemplateError as error:
            raise InputError(f"The model's chat template refuses {prompt!r:.80}: {error}") from error
