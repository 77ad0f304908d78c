"""The LightningModule for language models."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from lit_mogrpo.data import PromptDataModule
from lit_mogrpo.errors import checked_seed, require
from lit_mogrpo.functional.groups import merge_float32_ties
from lit_mogrpo.lm.adapters import adapter_base, load_adapter, new_adapter, switch_off_adapter
from lit_mogrpo.lm.loading import load_model, stored_dtype, weights_digest
from lit_mogrpo.lm.memory import keep_freed_memory
from lit_mogrpo.lm.packing import Example, Pack
from lit_mogrpo.lm.policy import LanguagePolicy
from lit_mogrpo.lm.writer import TextRollout, Writer
from lit_mogrpo.module import MOGRPOModule
from lit_mogrpo.options import (
    LoRAOptions,
    LossOptions,
    ModelOptions,
    OptimizerOptions,
    RolloutOptions,
    ScoringOptions,
)
from lit_mogrpo.rewards import Reward, Scorer, TrainerState
from lit_mogrpo.types import Batch, Scores

log = logging.getLogger(__name__)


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
        lora: LoRAOptions | None = None,
    ) -> None:
        scorer = Scorer.of(rewards, scoring or ScoringOptions())
        super().__init__(scorer.names, loss, optimizer)
        self.scorer, self.seed = scorer, checked_seed(seed, "seed")
        self.model_options = model or ModelOptions()
        self.rollout_options = rollout or RolloutOptions()
        self.writer = Writer(self.model_options, self.rollout_options)
        self.tokenizer = self.writer.tokenizer
        self.lora_options = lora or LoRAOptions()
        self._base = adapter_base(self.model_options.name)
        require(
            self._base is None or self.lora_options.rank is None,
            f"model.name={self.model_options.name} is an adapter, which is trained as it is: drop lora.rank.",
        )
        self.has_adapter = bool(self._base or self.lora_options.rank)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self.model_options.check_device(self.trainer.strategy.root_device.type)
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if isinstance(data, PromptDataModule) and not hasattr(self, "policy"):
            self.scorer.check_columns(data.columns)
            prompts = (row["prompt"] for row in data.train_rows + data.val_rows)
            self.writer.encoder.check(self.sampler.steering.longest(prompts) if self.sampler else prompts)
        self.scorer.load(self.trainer.strategy.root_device)

    def load_policy(self) -> LanguagePolicy:
        name, backend = self.model_options.name, self.backend
        keep_freed_memory(self.trainer.strategy.root_device)
        with backend.loading():
            model = load_model(self._base or name, backend.dtype)
        if backend.dtype != torch.float32 and not self.has_adapter and stored_dtype(name) != backend.dtype:
            backend.start_from(model, load_model(name))
        with backend.whole(model):
            adapted = load_adapter(model, name) if self._base else None
            self._source_digest = weights_digest(model.parameters())
            if self.lora_options.rank:
                adapted = new_adapter(model, self.lora_options, self.seed)
            policy = LanguagePolicy(backend.place(model), adapted, self.model_options.cuda_paths or ())
        if self.model_options.gradient_checkpointing:
            require(
                model.supports_gradient_checkpointing,
                f"{type(model).__name__} has no gradient checkpointing.",
            )
            # transformers renamed the method within the versions that are supported.
            getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)()
        return policy

    def configure_model(self) -> None:
        super().configure_model()
        if self.lora_options.rank and self.reference is not None:
            switch_off_adapter(self.reference)  # A new one adds zeros.

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["source_digest"] = self._source_digest

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        require(
            checkpoint.get("source_digest", self._source_digest) == self._source_digest
            or not (self.has_adapter or self.needs_reference),
            f"model.name={self.model_options.name} has other weights than when the run began, and the "
            "reference is made from them.",
        )

    def on_train_start(self) -> None:
        super().on_train_start()
        if not self.policy.shares_prefixes:
            log.warning("%s cannot share prefixes: using padded batches.", type(self.policy.model).__name__)

    def rollout(self, policy: LanguagePolicy, batch: Batch, key: tuple[int, ...]) -> TextRollout:
        options = self.rollout_options
        group_size = options.group_size if self.trainer.training else options.val_group_size
        keys = [(self.seed, *key, group) for group in self.ranks.positions(len(batch["prompt"]))]
        prompts = getattr(batch.get("spec"), "prompts", None) or batch["prompt"]
        return self.writer.write(policy, prompts, keys, group_size)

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
        return policy(micro_batch, self.rollout_options.temperature)
