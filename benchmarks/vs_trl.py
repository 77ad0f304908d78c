"""Completion tokens per second and peak memory on CPU, for lit_mogrpo and TRL's GRPOTrainer."""

import argparse
from statistics import median

import trl_tuning
from arithmetic import operations, operations_per_second
from trainers import Run, measure
from workloads import HEADLINE, WORKLOADS, Workload

TRL_FASTEST = {
    "wmt": ("dynamic", 1),
    "alpaca": ("dynamic", 2),
    "long-outputs": ("static", 2),
    "long-prompts": ("continuous", 1),
    "groups-of-4": ("dynamic", 2),
    "groups-of-32": ("dynamic", 2),
    "360m": ("static", 4),
    "lora": ("dynamic", 4),
    "360m-lora": ("dynamic", 2),
    "eval": ("dynamic", 32),
    "360m-eval": ("dynamic", 32),
}
"""The engine and the rows per pass that `--tune` found."""


def alternate(name: str, work: Workload, configs: dict[str, dict], steps: int, runs: int) -> list[list[Run]]:
    """For each trainer in `configs`, its runs. Each run has other prompts."""
    pairs = [
        [
            measure(trainer, work, steps, seed, config, f"{name} run {seed}")
            for trainer, config in configs.items()
        ]
        for seed in range(runs)
    ]
    return [list(own) for own in zip(*pairs, strict=True)]


def cells(ours: list[Run], trl: list[Run]) -> list[str]:
    """Both speeds, their ratio and both peaks of memory."""
    ratios = [a.rate / b.rate for a, b in zip(ours, trl, strict=True)]
    spread = f" ({min(ratios):.1f} to {max(ratios):.1f})" if len(ratios) > 1 else ""
    return [
        *(f"{median(run.rate for run in runs):.1f}" for runs in (ours, trl)),
        f"{median(ratios):.1f}x{spread}",
        *(f"{max(run.gigabytes for run in runs):.2f}" for runs in (ours, trl)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--steps", type=int, default=2, help="steps in each run")
    parser.add_argument("--runs", type=int, help="alternating runs; by default 3 of wmt and alpaca, else 1")
    parser.add_argument("--tune", action="store_true", help="first search for TRL's fastest configuration")
    args = parser.parse_args()
    lines = []
    for name in args.workloads:
        work = WORKLOADS[name]
        config = (
            trl_tuning.search(name, work)
            if args.tune
            else dict(zip(("engine", "rows"), TRL_FASTEST[name], strict=True))
        )
        peak = operations_per_second()
        runs = args.runs or (3 if name in HEADLINE else 1)
        ours, trl = alternate(name, work, {"ours": {}, "trl": config}, args.steps, runs)
        limit = median(run.tokens * peak / sum(operations(work, step) for step in run.steps) for run in ours)
        row = [name, *cells(ours, trl), f"{limit:.0f}", f"{config['engine']}, {config['rows']}"]
        lines.append(f"| {' | '.join(row)} |")
        print(lines[-1], f"at {peak / 1e9:.0f} GFLOP/s", flush=True)
    print("\n| Workload | Ours | TRL | Ratio | Our GB | TRL's GB | Limit | TRL's engine, rows |")
    print("|---" * 8 + "|", *lines, sep="\n")


if __name__ == "__main__":
    main()
