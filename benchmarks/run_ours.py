"""lit_mogrpo's side of a timed run."""

import json
import time
from pathlib import Path

import workloads as w
from lightning import Callback, Trainer
from torch.utils.data import DataLoader

from lit_mogrpo import evaluation
from lit_mogrpo.callbacks import CompletionLog, MOGRPOAdvantage
from lit_mogrpo.data import PromptDataModule
from lit_mogrpo.lm import LanguageModelModule
from lit_mogrpo.options import LoRAOptions, LossOptions, ModelOptions, OptimizerOptions, RolloutOptions
from lit_mogrpo.rewards import ChrF, Flesch, RewardModel


class Steps(Callback):
    """Times each step with all that callbacks do in it, and imposes its lengths."""

    def __init__(self, work: w.Workload, seed: int) -> None:
        self.work, self.seed, self.steps = work, seed, []

    def on_train_batch_start(self, trainer, module, *_):
        if self.work.median_length:
            impose(module.policy, self.work.lengths(self.seed, len(self.steps)))
        self.start = time.perf_counter()

    def on_train_batch_end(self, trainer, module, outputs, *_):
        rollout = outputs["result"].rollout
        self.steps.append(
            {
                "lengths": rollout.lengths.flatten().tolist(),
                "prompt_ids": rollout.prompt_ids,
                "sampling_seconds": float(trainer.callback_metrics["time/sample"]),
                "seconds": time.perf_counter() - self.start,
            }
        )


def impose(policy, lengths: list[int]) -> None:
    """End each row at its length. A uniform number of 0 draws token 0, which is then the only end."""

    def sample(prompts, uniforms, options, _):
        uniforms = uniforms.clamp(min=0.01)
        uniforms.flatten(0, 1)[range(len(lengths)), [length - 1 for length in lengths]] = 0
        return type(policy).sample(policy, prompts, uniforms, options, {0})

    policy.sample = sample


def train(work: w.Workload, rows: list[dict], seed: int, folder: str, config: dict) -> list[dict]:
    module = LanguageModelModule(
        [ChrF(), Flesch(), *([RewardModel(work.reward_model)] if work.reward_model else [])],
        ModelOptions(work.model, **config),
        RolloutOptions(work.group_size, max_new_tokens=work.max_new_tokens, temperature=w.TEMPERATURE),
        loss=LossOptions(beta=w.BETA),
        optimizer=OptimizerOptions(lr=w.LEARNING_RATE),
        lora=LoRAOptions(work.lora_rank),
        seed=seed,
    )
    loader = DataLoader(
        rows, work.prompts_per_step, collate_fn=lambda rs: {k: [r[k] for r in rs] for k in rs[0]}
    )
    clock = Steps(work, seed)
    Trainer(
        accelerator=work.device,
        devices=1,
        precision="bf16-mixed" if work.bfloat16 else "32-true",
        max_epochs=1,
        callbacks=[MOGRPOAdvantage(), CompletionLog(Path(folder, "completions.jsonl")), clock],
        default_root_dir=folder,
        enable_checkpointing=False,
    ).fit(module, loader)
    return clock.steps


def evaluate(work: w.Workload, rows: list[dict], seed: int, folder: str, config: dict) -> list[dict]:
    """All that `mogrpo-eval` does between reading its config and writing its report."""
    start = time.perf_counter()
    rollout = RolloutOptions(max_new_tokens=work.max_new_tokens, temperature=w.TEMPERATURE)
    source = evaluation.ModelOutputs(ModelOptions(work.model, **config), rollout, seed, work.device)
    data = PromptDataModule(rows)
    data.read_test = data.read
    evaluation.evaluate(data, source, [ChrF(), Flesch()], folder=Path(folder))
    seconds = time.perf_counter() - start
    records = map(json.loads, Path(folder, "completions.jsonl").read_text().splitlines())
    prompt_ids = source.writer.encoder([row["prompt"] for row in rows])
    lengths = [record["length"] for record in records]
    return [{"lengths": lengths, "prompt_ids": prompt_ids, "sampling_seconds": 0, "seconds": seconds}]
