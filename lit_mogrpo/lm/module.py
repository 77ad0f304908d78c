"""The LightningModule for language models."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lit_mogrpo.data import PromptDataModule
from lit_mogrpo.errors import require
from lit_mogrpo.functional.groups import merge_float32_ties
from lit_mogrpo.lm.loading import eos_ids, load_model, load_tokenizer
from lit_mogrpo.lm.memory import release_freed_memory
from lit_mogrpo.lm.packing import Example, Pack
from lit_mogrpo.lm.policy import LanguagePolicy
from lit_mogrpo.lm.prompts import PromptEncoder
from lit_mogrpo.module import MOGRPOModule
from lit_mogrpo.options import LossOptions, ModelOptions, OptimizerOptions, RolloutOptions, ScoringOptions
from lit_mogrpo.rewards import Reward, Scorer, TrainerState
from lit_mogrpo.types import Batch, Prompt, Rollout, Scores, seeded_generator

log = logging.getLogger(__name__)


@dataclass
class TextRollout(Rollout):
    """A rollout of tokens. The ids are what is trained on; the text is only for rewards and logs."""

    prompts: list[Prompt]
    prompt_ids: list[list[int]]
    completions: list[list[str]]
    completion_ids: list[list[list[int]]]

    def record(self, group: int, sample: int) -> dict[str, Any]:
        text = {"prompt": self.prompts[group], "completion": self.completions[group][sample]}
        return text | super().record(group, sample)


class LanguageModelModule(MOGRPOModule[LanguagePolicy, TextRollout, Pack]):
    """Fine-tunes a transformers causal model on `rewards`. Batches are dicts of columns, with `prompt`."""

    def __init__(
        self,
        rewards: Mapping[str, Reward] | Sequence[Reward],
        model: ModelOptions | None = None,
        rollout: RolloutOptions | None = None,
        scoring: ScoringOptions | None = None,
        loss: LossOptions | None = None,
        optimizer: OptimizerOptions | None = None,
        seed: int = 0,
    ) -> None:
        scoring = scoring or ScoringOptions()
        scorer = Scorer(rewards, scoring.timeout, missing_on_timeout=scoring.on_timeout == "missing")
        super().__init__(scorer.names, loss, optimizer)
        require(seed >= 0, f"seed must be at least 0, not {seed}.")
        self.scorer, self.seed = scorer, seed
        self.model_options = model or ModelOptions()
        self.rollout_options = rollout or RolloutOptions()
        self.tokenizer, context = load_tokenizer(self.model_options.name)
        self.encoder = PromptEncoder(
            self.tokenizer, self.model_options.prompt_format, context, self.rollout_options.max_new_tokens
        )

    def setup(self, stage: str) -> None:
        super().setup(stage)
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if isinstance(data, PromptDataModule) and not hasattr(self, "policy"):
            self.scorer.check_columns(data.columns)
            self.encoder.check(row["prompt"] for row in data.train_rows + data.val_rows)

    def load_policy(self) -> LanguagePolicy:
        policy = LanguagePolicy(load_model(self.model_options.name))
        if self.model_options.gradient_checkpointing:
            model = policy.model
            require(
                model.supports_gradient_checkpointing,
                f"{type(model).__name__} has no gradient checkpointing.",
            )
            # transformers renamed the method within the versions that are supported.
            getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)()
        return policy

    def on_train_start(self) -> None:
        if not self.policy.shares_prefixes:
            log.warning("%s cannot share prefixes: using padded batches.", type(self.policy.model).__name__)

    def rollout(self, batch: Batch, key: tuple[int, ...]) -> TextRollout:
        options = self.rollout_options
        prompts = list(batch["prompt"])
        prompt_ids = self.encoder(prompts)
        shape = (
            options.group_size if self.trainer.training else options.val_group_size,
            options.max_new_tokens,
        )
        generators = [seeded_generator(self.seed, *key, group) for group in range(len(prompts))]
        uniforms = torch.stack([torch.rand(shape, generator=generator) for generator in generators])
        eos = eos_ids(self.tokenizer, self.policy.model)
        sampled = self.policy.sample(prompt_ids, uniforms, options, eos)

        ids = [
            [tokens[:length] for tokens, length in zip(group, lengths, strict=True)]
            for group, lengths in zip(sampled.actions.tolist(), sampled.lengths.tolist(), strict=True)
        ]
        # An EOS id need not be one of the tokenizer's special tokens.
        texts = [
            self.tokenizer.batch_decode(
                [c[:-1] if c[-1] in eos else c for c in group], skip_special_tokens=True
            )
            for group in ids
        ]
        return TextRollout(
            **vars(sampled), prompts=prompts, prompt_ids=prompt_ids, completions=texts, completion_ids=ids
        )

    def score(self, batch: Batch, rollout: TextRollout) -> Scores:
        state = TrainerState(self.global_step, self.trainer.max_steps, self.current_epoch)
        columns = {name: values for name, values in batch.items() if name != "spec"}
        # A reward model runs in the precision that its owner chose.
        with torch.autocast(self.device.type, enabled=False):
            scores = self.scorer(columns, rollout.completions, rollout.completion_ids, state)
        scores.rewards = merge_float32_ties(scores.rewards).to(self.device)
        return scores

    def micro_batches(self, rollout: TextRollout, mask: Tensor) -> list[Pack]:
        _, group_size, steps = mask.shape
        examples = [
            Example(rollout.prompt_ids[b], rollout.completion_ids[b][g], (b * group_size + g) * steps)
            for b, g in mask.any(-1).nonzero().tolist()
        ]
        return self.policy.packs(examples, self.model_options.micro_batch_tokens)

    def log_probs(self, policy: LanguagePolicy, micro_batch: Pack) -> Tensor:
        if self.device.type == "cpu" and torch.is_grad_enabled():
            release_freed_memory()
        return policy(micro_batch, self.rollout_options.temperature)
