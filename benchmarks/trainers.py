"""One timed run of one trainer, in a process of its own for the sake of its peak memory."""

import importlib
import json
import resource
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass

from workloads import Workload, draw


@dataclass
class Run:
    steps: list[dict]
    gigabytes: float

    def total(self, key: str) -> float:
        return sum(step[key] for step in self.steps)

    @property
    def tokens(self) -> int:
        return sum(sum(step["lengths"]) for step in self.steps)

    @property
    def rate(self) -> float:
        return self.tokens / self.total("seconds")


class RunFailedError(Exception):
    pass


def measure(trainer: str, work: Workload, steps: int, seed: int, config: dict, label: str) -> Run:
    job = {"trainer": trainer, "work": asdict(work), "rows": draw(work, steps, seed), "seed": seed}
    done = subprocess.run(
        [sys.executable, __file__], input=json.dumps(job | {"config": config}), capture_output=True, text=True
    )
    if done.returncode:
        raise RunFailedError(f"{label} {trainer} {config} failed:\n{done.stderr[-1500:]}")
    run = Run(**json.loads(done.stdout.splitlines()[-1]))
    print(
        f"{label:<22} {trainer:<4} {run.tokens:>6} tokens {run.total('seconds'):>6.1f} s",
        f"({run.total('sampling_seconds'):>5.1f} sampling)",
        f"{run.rate:>7.1f} tokens/s {run.gigabytes:>5.2f} GB",
        *config.values(),
        flush=True,
    )
    return run


def peak_gigabytes(device: str) -> float:
    if device == "cuda":
        import torch

        return torch.cuda.max_memory_allocated() / 1e9
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )


def main() -> None:
    job = json.load(sys.stdin)
    work, side = Workload(**job["work"]), importlib.import_module(f"run_{job['trainer']}")
    with tempfile.TemporaryDirectory() as scratch:
        run = side.evaluate if work.evaluates else side.train
        steps = run(work, job["rows"], job["seed"], scratch, job["config"])
    for number, step in enumerate(steps if work.median_length else ()):
        if sorted(step["lengths"]) != sorted(work.lengths(job["seed"], number)):
            sys.exit("The completions do not have the lengths that were imposed.")
    print("\n" + json.dumps({"steps": steps[work.warmup_steps :], "gigabytes": peak_gigabytes(work.device)}))


if __name__ == "__main__":
    main()
