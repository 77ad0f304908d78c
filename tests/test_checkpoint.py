import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from tiny import Recorder, brevity, fit, make_trainer, vowels, weights

from lit_mogrpo.callbacks import LastCheckpoint, MOGRPOAdvantage
from lit_mogrpo.errors import InputError, RewardError
from lit_mogrpo.lm import LanguageModelModule
from lit_mogrpo.options import ModelOptions, RolloutOptions

pytestmark = pytest.mark.filterwarnings("ignore:You're resuming", "ignore:Be aware that when using")
CHECKPOINTS = {"enable_checkpointing": True}


@pytest.fixture(scope="module")
def unbroken(llama):
    return fit(llama, steps=7)


def assert_resumes(llama, unbroken, path, step):
    whole, whole_record = unbroken
    resumed, record = fit(llama, steps=7, ckpt_path=path)
    assert record.batches == whole_record.batches[step:]
    assert [m["kl"] for m in record.metrics] == [m["kl"] for m in whole_record.metrics[step:]]
    assert record.metrics[0]["kl"] > 0
    assert torch.equal(weights(resumed.policy), weights(whole.policy))


@pytest.mark.parametrize("step", [2, 4], ids=["mid_epoch", "end_of_epoch"])
@pytest.mark.parametrize("every", [1, 100], ids=["after_a_step", "at_the_end"])
def test_a_resumed_run_has_the_prompts_kl_and_weights_of_an_unbroken_one(
    llama, unbroken, tmp_path, step, every
):
    path = tmp_path / "last.ckpt"
    fit(llama, steps=step, callbacks=[LastCheckpoint(path, every)], trainer=CHECKPOINTS)
    assert_resumes(llama, unbroken, path, step)


def test_lightnings_own_checkpoints_resume_too(llama, unbroken, tmp_path):
    fit(
        llama, steps=5, callbacks=[ModelCheckpoint(tmp_path, "a", every_n_train_steps=3)], trainer=CHECKPOINTS
    )
    assert_resumes(llama, unbroken, tmp_path / "a.ckpt", 3)


def test_a_failing_reward_loses_no_training(llama, unbroken, tmp_path):
    def flaky(completions, trainer_state):
        assert trainer_state.global_step < 2
        return brevity(completions)

    path = tmp_path / "last.ckpt"
    with pytest.raises(RewardError):
        fit(
            llama,
            {"vowels": vowels, "brevity": flaky},
            steps=7,
            callbacks=[LastCheckpoint(path)],
            trainer=CHECKPOINTS,
        )
    assert_resumes(llama, unbroken, path, 2)


def test_a_checkpoint_has_a_format_version_and_no_reference(llama, tmp_path):
    path = tmp_path / "last.ckpt"
    fit(llama, callbacks=[LastCheckpoint(path)], trainer=CHECKPOINTS)
    checkpoint = torch.load(path, weights_only=True)
    assert checkpoint["format_version"] == 1
    assert {key.split(".")[0] for key in checkpoint["state_dict"]} == {"policy"}
    torch.save(checkpoint | {"format_version": 2}, path)
    with pytest.raises(InputError, match="format version 2"):
        fit(llama, steps=2, ckpt_path=path)


class Letters:
    """A loader that keeps its own place."""

    place = 0

    def __iter__(self):
        while self.place < 9:
            self.place += 1
            yield {"prompt": [chr(96 + self.place)]}

    def __len__(self):
        return 9

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.place = state["place"]


def test_a_loader_with_a_state_of_its_own_resumes_by_it(llama, tmp_path):
    path, record = tmp_path / "last.ckpt", Recorder()
    for steps, resume in ((2, None), (4, path)):
        module = LanguageModelModule([vowels], ModelOptions(llama), RolloutOptions(max_new_tokens=4))
        callbacks = [MOGRPOAdvantage(), LastCheckpoint(path), record]
        make_trainer(max_steps=steps, callbacks=callbacks, **CHECKPOINTS).fit(
            module, Letters(), ckpt_path=resume
        )
    assert [batch["prompt"] for batch in record.batches] == [["a"], ["b"], ["c"], ["d"]]


@pytest.mark.parametrize("every", [None, 0, 1.5])
def test_the_interval_must_be_a_whole_number_of_steps(every):
    with pytest.raises(InputError, match="whole number from 1"):
        LastCheckpoint("last.ckpt", every)
