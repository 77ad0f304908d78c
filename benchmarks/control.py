"""Whole runs of the control experiments through mogrpo-train, and how much of a step is the environment's."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import mo_gymnasium
import numpy as np
from mo_gymnasium.wrappers.vector import MOSyncVectorEnv

from lit_mogrpo import train
from lit_mogrpo.control import Bandit, ControlPolicy, GymEnvironment, play

COMMAND = Path(sys.executable).with_name("mogrpo-train")
REPEATS = 3
CASES = {
    "bandit": ["experiment=bandit"],
    "reacher": ["experiment=reacher"],
    "reacher, 16 times the batch": ["experiment=reacher", "data.batch_size=32", "trainer.max_steps=20"],
}


def run(overrides):
    """The seconds that the whole command takes, and its summary."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        subprocess.run([COMMAND, *overrides, f"output_dir={folder}"], check=True, capture_output=True)
        return time.perf_counter() - start, json.loads(Path(folder, "summary.json").read_text())


def environment_share(overrides):
    """In a further run, which has a clock around the environments' own `step` and `reset`."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = [sys.executable, __file__, *overrides, "data.val_size=1", f"output_dir={folder}"]
        printed = subprocess.run(arguments, check=True, capture_output=True, text=True).stdout
        return (
            float(printed.split()[-1]) / json.loads(Path(folder, "summary.json").read_text())["train_seconds"]
        )


def clocked_run():
    seconds = 0.0

    def clocked(method):
        def call(*arguments, **options):
            nonlocal seconds
            start = time.perf_counter()
            result = method(*arguments, **options)
            seconds += time.perf_counter() - start
            return result

        return call

    # TimeLimit is the outermost wrapper of every environment here.
    Bandit.step = clocked(Bandit.step)
    for name in ("step", "reset"):
        setattr(gymnasium.wrappers.TimeLimit, name, clocked(getattr(gymnasium.wrappers.TimeLimit, name)))
    train.main()
    print(seconds)


def against_the_vector_environment(name, count=64):
    """Milliseconds to replay one batch of an untrained policy's episodes: ours, and MOSyncVectorEnv's."""
    env, twin = GymEnvironment(name), MOSyncVectorEnv([lambda: mo_gymnasium.make(name)] * count)
    episodes = play(ControlPolicy.new(env, [64], False, 0), env, [(0,)], count)
    actions, lengths = episodes.actions[0].numpy(), episodes.lengths[0].numpy()

    def ours():
        env.reset(np.zeros(count, int))
        for step in range(lengths.max()):
            running = np.flatnonzero(lengths > step)
            env.step(running, actions[running, step])

    def theirs():
        twin.reset(seed=[0] * count)
        for step in range(lengths.max()):
            twin.step(actions[:, step])

    def milliseconds(work):
        start = time.perf_counter()
        work()
        return 1000 * (time.perf_counter() - start)

    return [statistics.median(milliseconds(work) for _ in range(9)) for work in (ours, theirs)]


def main():
    print("| Run | Whole command, s | Steps, s | A step, ms | In the environment | Outside it, ms |")
    for name, overrides in CASES.items():
        runs = sorted((run(overrides) for _ in range(REPEATS)), key=lambda each: each[0])
        whole, summary = runs[REPEATS // 2]
        step, share = 1000 * summary["train_seconds"] / summary["steps"], environment_share(overrides)
        print(
            f"| {name} | {whole:.1f} ({runs[0][0]:.1f} to {runs[-1][0]:.1f}) "
            f"| {summary['train_seconds']:.1f} | {step:.1f} | {share:.0%} | {step * (1 - share):.1f} |",
            flush=True,
        )
    for name in ("mo-reacher-v5", "deep-sea-treasure-v0"):
        print("{}: {:.1f} ms, against {:.1f}".format(name, *against_the_vector_environment(name)))


if __name__ == "__main__":
    clocked_run() if sys.argv[1:] else main()
