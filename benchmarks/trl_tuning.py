"""TRL's fastest configuration for a workload."""

import itertools
import sys

from trainers import Run, RunFailedError, measure
from workloads import Workload

SEED = 100
ENGINES = ("dynamic", "static", "continuous")
"""`generate` with either cache, and continuous batching."""


def try_each(name: str, work: Workload, configs: list[dict]) -> list[tuple[dict, Run]]:
    """Those that run, each with its run on one step of prompts that no comparison uses."""
    tried = []
    for config in configs:
        try:
            tried.append((config, measure("trl", work, 1, SEED, config, f"{name} tuning")))
        except RunFailedError as error:
            print(error, file=sys.stderr)
    return tried


def search(name: str, work: Workload, **fixed) -> dict:
    """The engine decides only the sampling and the rows only the rest, so a run tries one of each."""
    if work.evaluates:
        pairs = [("dynamic", rows) for rows in work.trl_rows] + [(e, work.trl_rows[1]) for e in ENGINES[1:]]
    else:
        pairs = list(zip(itertools.cycle(ENGINES), work.trl_rows))
    tried = try_each(name, work, [{"engine": engine, "rows": rows} | fixed for engine, rows in pairs])

    def best(seconds) -> dict:
        return min(tried, key=lambda pair: seconds(pair[1]) / pair[1].tokens)[0]

    fastest = best(lambda run: run.total("seconds") - run.total("sampling_seconds"))
    if work.evaluates:
        return fastest
    return fastest | {"engine": best(lambda run: run.total("sampling_seconds"))["engine"]}
