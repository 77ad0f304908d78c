"""One timed run of one trainer. `vs_trl.py` starts each in a process of its own, for its peak memory."""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import workloads as w

from lit_mogrpo.rewards import ChrF, Flesch


def run_ours(rows: list[dict], seed: int, folder: str, options: dict) -> tuple[int, float]:
    from lightning import Trainer
    from torch.utils.data import DataLoader

    from lit_mogrpo.callbacks import CompletionLog, MOGRPOAdvantage, RunSummary
    from lit_mogrpo.lm import LanguageModelModule
    from lit_mogrpo.options import LossOptions, ModelOptions, OptimizerOptions, RolloutOptions

    module = LanguageModelModule(
        [ChrF(), Flesch()],
        ModelOptions(w.MODEL, **options),
        RolloutOptions(w.GROUP_SIZE, max_new_tokens=w.MAX_NEW_TOKENS, temperature=w.TEMPERATURE),
        loss=LossOptions(beta=w.BETA),
        optimizer=OptimizerOptions(lr=w.LEARNING_RATE),
        seed=seed,
    )
    loader = DataLoader(
        rows, w.PROMPTS_PER_STEP, collate_fn=lambda rs: {k: [r[k] for r in rs] for k in rs[0]}
    )
    totals = RunSummary(Path(folder, "summary.json"))
    Trainer(
        accelerator="cpu",
        max_epochs=1,
        callbacks=[MOGRPOAdvantage(), CompletionLog(Path(folder, "completions.jsonl")), totals],
        default_root_dir=folder,
        enable_checkpointing=False,
    ).fit(module, loader)
    return totals.summary["completion_tokens"], totals.summary["train_seconds"]


def run_trl(rows: list[dict], seed: int, folder: str, options: dict) -> tuple[int, float]:
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    lengths, times = [], []
    score_chrf, score_flesch = ChrF(), Flesch()

    def chrf(completion_ids, **arguments):
        lengths.extend(map(len, completion_ids))
        return score_chrf(**arguments)

    def flesch(**arguments):
        return score_flesch(**arguments)

    class Clock(TrainerCallback):
        def on_step_begin(self, *_, **__):
            times.append(-time.perf_counter())

        def on_step_end(self, *_, **__):
            times.append(time.perf_counter())

    config = GRPOConfig(
        folder,
        use_cpu=True,
        bf16=False,
        model_init_kwargs={"dtype": "float32"},
        gradient_checkpointing=False,
        pad_to_multiple_of=None,
        gradient_accumulation_steps=w.PROMPTS_PER_STEP
        * w.GROUP_SIZE
        // options["per_device_train_batch_size"],
        num_generations=w.GROUP_SIZE,
        max_completion_length=w.MAX_NEW_TOKENS,
        temperature=w.TEMPERATURE,
        beta=w.BETA,
        loss_type="grpo",
        multi_objective_aggregation="normalize_then_sum",
        learning_rate=w.LEARNING_RATE,
        lr_scheduler_type="constant",
        adam_beta2=0.99,
        optim="adamw_torch_fused",
        max_steps=len(rows) // w.PROMPTS_PER_STEP,
        shuffle_dataset=False,
        seed=seed,
        save_strategy="no",
        report_to="none",
        **options,
    )
    GRPOTrainer(w.MODEL, [chrf, flesch], config, Dataset.from_list(rows), callbacks=[Clock()]).train()
    return sum(lengths), sum(times)


if __name__ == "__main__":
    job = json.load(sys.stdin)
    with tempfile.TemporaryDirectory() as scratch:
        run = {"ours": run_ours, "trl": run_trl}[job["trainer"]]
        tokens, seconds = run(job["rows"], job["seed"], scratch, job["options"])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print("\n" + json.dumps({"tokens": tokens, "seconds": seconds, "gigabytes": peak / 1e9}))
