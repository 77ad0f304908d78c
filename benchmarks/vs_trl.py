"""Completion tokens per second and peak memory on CPU, for lit_mogrpo and TRL's GRPOTrainer."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import median

from workloads import WORKLOADS, draw

_CONTINUOUS = {
    "use_transformers_continuous_batching": True,
    "transformers_continuous_batching_config": {"max_memory_percent": 0.1},
}


def _split(rows_per_pass: int, rows_sampled_together: int, **others) -> dict:
    return {
        "per_device_train_batch_size": rows_per_pass,
        "generation_batch_size": rows_sampled_together,
    } | others


# Named "rows per training pass / rows sampled together". All of them make one update from 32 rows.
TRL_CONFIGS = {
    "8/32": _split(8, 32),
    "4/32": _split(4, 32),
    "2/32": _split(2, 32),
    "4/16": _split(4, 16),
    "8/8": _split(8, 8),
    "4/32-static-cache": _split(4, 32, cache_implementation="static"),
    "4/32-continuous": _split(4, 32, **_CONTINUOUS),
}
TRL_FASTEST = {"wmt": "4/32-static-cache", "alpaca": "2/32"}
TUNING_SEED = 100


def measure(trainer: str, rows: list[dict], seed: int, options: dict, label: str) -> dict:
    job = json.dumps({"trainer": trainer, "rows": rows, "seed": seed, "options": options})
    script = Path(__file__).with_name("trainers.py")
    done = subprocess.run([sys.executable, script], input=job, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{label} failed:\n{done.stderr[-3000:]}")
    result = json.loads(done.stdout.splitlines()[-1])
    result["rate"] = result["tokens"] / result["seconds"]
    print(
        "{label:<34} {tokens:>5} tokens {seconds:>6.1f} s {rate:>6.1f} tokens/s {gigabytes:>5.2f} GB".format(
            label=label, **result
        ),
        flush=True,
    )
    return result


def fastest_trl_config(workload: str, steps: int) -> str:
    rows = draw(workload, steps, TUNING_SEED)
    rates = {
        name: measure("trl", rows, TUNING_SEED, options, f"{workload} tuning TRL {name}")["rate"]
        for name, options in TRL_CONFIGS.items()
    }
    return max(rates, key=rates.__getitem__)


def compare(workload: str, trl_config: str, steps: int, runs: int) -> str:
    ours, trl = [], []
    for seed in range(runs):
        rows = draw(workload, steps, seed)
        ours.append(measure("ours", rows, seed, {}, f"{workload} run {seed} lit_mogrpo"))
        trl.append(
            measure("trl", rows, seed, TRL_CONFIGS[trl_config], f"{workload} run {seed} TRL {trl_config}")
        )
    ratios = [a["rate"] / b["rate"] for a, b in zip(ours, trl, strict=True)]
    cells = [
        f"{median(r['rate'] for r in results):.1f} tokens/s, {max(r['gigabytes'] for r in results):.1f} GB"
        for results in (ours, trl)
    ]
    ratio = f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
    return f"| {workload} | {cells[0]} | {cells[1]} ({trl_config}) | {ratio} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--steps", type=int, default=2, help="steps in each run")
    parser.add_argument("--runs", type=int, default=3, help="alternating runs, each on other prompts")
    parser.add_argument("--tune", action="store_true", help="first search for TRL's fastest configuration")
    args = parser.parse_args()
    lines = []
    for workload in args.workloads:
        config = fastest_trl_config(workload, args.steps) if args.tune else TRL_FASTEST[workload]
        lines.append(compare(workload, config, args.steps, args.runs))
    print("\n| Workload | lit_mogrpo | TRL | Speed ratio |\n|---|---|---|---|", *lines, sep="\n")


if __name__ == "__main__":
    main()
