"""Our GRPO loss and gradient against TRL's, on the same completions."""

import math

import lightning
import pytest
import torch
from datasets import Dataset
from tiny import ROWS, Recorder, assert_close_overall, brevity, gradient, make_model, make_trainer, vowels
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from lit_mogrpo.callbacks import GRPOAdvantage
from lit_mogrpo.data import PromptDataModule
from lit_mogrpo.lm import LanguageModelModule
from lit_mogrpo.options import LossOptions, ModelOptions, OptimizerOptions, RolloutOptions

G, T, BETA, LR = 8, 24, 0.3, 1e-3


class SampleStdGRPO(GRPOAdvantage):
    """TRL divides by the sample standard deviation, where we and the paper use the population's."""

    def compute(self, rewards, weights):
        return super().compute(rewards, weights) * math.sqrt((G - 1) / G)


class OtherReference(lightning.Callback):
    """A reference unlike the policy, so that the KL term counts."""

    def on_train_start(self, trainer, module):
        module.reference.model.load_state_dict(make_model(seed=1).state_dict())


@pytest.mark.parametrize(
    ("normalizer", "loss_type"), [("sequence", "grpo"), ("token", "dapo"), ("constant", "dr_grpo")]
)
def test_loss_and_gradient_match_trl_over_two_passes(llama, tmp_path, normalizer, loss_type):
    ours = Recorder()
    module = LanguageModelModule(
        [vowels, brevity],
        ModelOptions(llama),
        RolloutOptions(G, max_new_tokens=T, temperature=0.7),
        loss=LossOptions(BETA, clip_low=0.05, clip_high=0.1, normalizer=normalizer, passes=2),
        optimizer=OptimizerOptions(lr=LR, max_grad_norm=None),
    )
    trainer = make_trainer(max_steps=1, callbacks=[SampleStdGRPO(), OtherReference(), ours])
    trainer.fit(module, datamodule=PromptDataModule(ROWS, batch_size=2))
    rollout = ours.results[0].rollout
    assert ours.metrics[0]["clip_rate"] > 0.05
    assert len(rollout.lengths.unique()) > 2

    class FixedBatch(GRPOTrainer):
        def _generate_single_turn(self, prompt_ids, *_):
            assert prompt_ids == [ids for ids in rollout.prompt_ids for _ in range(G)]
            return [ids for group in rollout.completion_ids for ids in group], None, None

    gradients = []

    class Keep(TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **__):
            gradients.append(gradient(model))

    config = GRPOConfig(
        tmp_path,
        use_cpu=True,
        bf16=False,
        per_device_train_batch_size=2 * G,
        num_generations=G,
        max_completion_length=T,
        temperature=0.7,
        beta=BETA,
        use_bias_correction_kl=False,  # The paper's KL term has no importance ratio.
        epsilon=0.05,
        epsilon_high=0.1,
        loss_type=loss_type,
        num_iterations=2,
        max_steps=2,
        learning_rate=LR,
        lr_scheduler_type="constant",
        adam_beta2=0.99,
        max_grad_norm=0,
        shuffle_dataset=False,
        save_strategy="no",
        report_to="none",
    )
    rewards = [lambda completions, f=f, **_: f(completions) for f in (vowels, brevity)]
    trl = FixedBatch(
        llama, rewards, config, Dataset.from_dict({"prompt": rollout.prompts}), callbacks=[Keep()]
    )
    trl.ref_model.load_state_dict(make_model(seed=1).state_dict())
    loss = trl.train().training_loss

    assert ours.metrics[0]["loss"] == pytest.approx(loss, rel=1e-4)
    for our_gradient, their_gradient in zip(ours.gradients, gradients, strict=True):
        assert_close_overall(our_gradient, their_gradient, 1e-4)
    assert not torch.allclose(*gradients)
