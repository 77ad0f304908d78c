"""How a step's time and memory grow with the completions' length and the group's size."""

from dataclasses import replace

from arithmetic import operations, sizes
from trainers import measure
from workloads import Workload

SMALL = Workload("alpaca", prompts_per_step=1, max_new_tokens=96, median_length=10**6)
"""Every completion runs to the limit."""
LARGE = {"length": replace(SMALL, max_new_tokens=960), "group size": replace(SMALL, group_size=80)}


def required_gigabytes(work: Workload, prompt: int) -> float:
    """Policy, reference and Adam, and the larger of what sampling and what one sequence's pass must add."""
    config, keys, body = sizes(work.model)
    width, layers, inner = config.hidden_size, config.num_hidden_layers, config.intermediate_size
    weights = body + width * config.vocab_size
    cache = 2 * layers * keys * (prompt + work.group_size * work.max_new_tokens)
    activations = layers * (6 * width + 2 * keys + 2 * inner) * (prompt + work.max_new_tokens)
    return 4 * (4 * weights + max(cache, weights + activations)) / 1e9


def main() -> None:
    lines = []
    for name, work in {"neither": SMALL, **LARGE}.items():
        run = measure("ours", work, 2, 0, {}, name)
        needed = sum(operations(work, step) for step in run.steps) / 2
        required = required_gigabytes(work, max(len(step["prompt_ids"][0]) for step in run.steps))
        lines.append(
            f"| {name} | {work.group_size} x {work.max_new_tokens} | {run.total('seconds') / 2:.1f} "
            f"| {needed / 1e12:.2f} | {run.gigabytes:.2f} | {required:.2f} |"
        )
    print(
        "\n| Ten times the | Samples x tokens | A step, s | Its arithmetic, TFLOP | Peak GB | Required GB |"
    )
    print("|---" * 6 + "|", *lines, sep="\n")


if __name__ == "__main__":
    main()
