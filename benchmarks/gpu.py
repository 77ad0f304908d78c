"""The GPU's tests and benchmarks, on randomly initialised models and with no network."""

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

import shapes
import torch
import trl_tuning
from torch.utils.benchmark import Timer
from trainers import measure
from vs_trl import alternate, cells
from workloads import Workload

PARTS = ("tests", "paths", "decode", "trl", "paper")
ALL_PATHS = ["graphs", "compile", "flex"]
STEPS = 3


def tests() -> None:
    file = Path(__file__).parents[1] / "tests/test_cuda_paths.py"
    if subprocess.run([sys.executable, "-m", "pytest", "-q", file]).returncode:
        sys.exit("The tests fail, so there is nothing to time.")


def paths(name: str, work: Workload, chosen: list[str]) -> None:
    """What each path adds to those before it."""
    for count in range(len(chosen) + 1):
        measure("ours", work, STEPS, 0, {"cuda_paths": chosen[:count]}, name)


def decode(name: str, work: Workload, chosen: list[str]) -> None:
    """A step of sampling, its share of the prefill and the capture included, against reading the weights."""
    full = replace(work, median_length=10**6)
    run = measure("ours", full, STEPS, 0, {"cuda_paths": chosen}, name)
    step = median(step["sampling_seconds"] for step in run.steps) / work.max_new_tokens
    size = sum(file.stat().st_size for file in Path(work.model).glob("*.safetensors"))
    weights = torch.ones(size // 4, device=work.device)
    read = Timer("weights.sum()", globals={"weights": weights}).blocked_autorange().median
    del weights
    torch.cuda.empty_cache()
    print(f"{name}: {1e3 * step:.2f} ms a token, {step / read:.2f} times the {1e3 * read:.2f} ms of one read")


def trl(name: str, work: Workload, chosen: list[str]) -> None:
    """TRL keeps its weights in bfloat16, and may compile its passes or pad to few shapes."""
    found = trl_tuning.search(name, work, weights="bfloat16")
    variants = [found, found | {"compile": True}, found | {"engine": "static", "pad": 32}]
    fastest, _ = max(trl_tuning.try_each(name, work, variants), key=lambda pair: pair[1].rate)
    configs = {"ours": {"cuda_paths": chosen}, "trl": fastest}
    print("| Shape | Ours | TRL | Ratio | Our GB | TRL's GB |")
    print(f"| {' | '.join([name, *cells(*alternate(name, work, configs, STEPS, 3))])} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--shapes", nargs="+", choices=("0.5b", "3b"), default=["0.5b", "3b"])
    parser.add_argument("--paths", nargs="*", choices=ALL_PATHS, default=ALL_PATHS, help="model.cuda_paths")
    parser.add_argument("--models", type=Path, help="keep the models here for the next call; they take 22 GB")
    parser.add_argument(
        "--dry-run", action="store_true", help="on the CPU, with a tiny model and no CUDA path"
    )
    args = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"
    work = Workload(
        "noise", max_new_tokens=256, bfloat16=True, device="cuda", median_length=90, warmup_steps=3
    )
    work, reward = replace(work, trl_rows=(32, 16, 8)), "7b"
    if args.dry_run:
        work = replace(work, device="cpu", max_new_tokens=16, median_length=8, warmup_steps=1)
        args.shapes, args.paths, reward = ["tiny"], [], "tiny"
    elif not torch.cuda.is_available():
        sys.exit("There is no CUDA device. --dry-run tries the script on the CPU.")

    if "tests" in args.parts:
        tests()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.models or Path(scratch)
        for shape in args.shapes if set(args.parts) - {"tests"} else ():
            work = replace(work, model=shapes.save(shape, folder, work.device))
            for part in (paths, decode, trl):
                if part.__name__ in args.parts:
                    part(f"{shape} {part.__name__}", work, args.paths)
        if "paper" in args.parts:
            scorer = shapes.save(reward, folder, work.device, scores=True)
            config = {"cuda_paths": args.paths, "gradient_checkpointing": True}
            measure(
                "ours",
                replace(work, reward_model=scorer, median_length=10**6),
                1,
                0,
                config,
                f"{shape} paper",
            )


if __name__ == "__main__":
    main()
