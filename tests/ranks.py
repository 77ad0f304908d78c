"""Running a function on several ranks, forked from a process that has made the slow imports once."""

import csv
import gc
import json
import multiprocessing
import os
import sys
import time
from pathlib import Path

import torch
from servers import free_port

from lit_mogrpo import train

os.environ["DS_ACCELERATOR"] = "cpu"
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "lit_mogrpo.run",
        "lit_mogrpo.lm",
        "deepspeed",
        "peft",
        "pytest",
        "transformers.models.llama.modeling_llama",
    ]
)


def torchrun_variables(rank, size):
    return {"TORCHELASTIC_RUN_ID": "test", "RANK": rank, "LOCAL_RANK": rank, "GROUP_RANK": 0} | dict.fromkeys(
        ("WORLD_SIZE", "LOCAL_WORLD_SIZE"), size
    )


def _run(variables, messages, function, arguments):
    os.environ.update({name: str(value) for name, value in variables.items()})
    torch.set_num_threads(1)
    gc.freeze()
    try:
        function(*arguments)
    except SystemExit as error:
        messages.put(str(error.code))
        raise


class Job:
    def __init__(self, size, function, *arguments, variables=torchrun_variables):
        common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "OMP_NUM_THREADS": 1}
        self._messages = CONTEXT.SimpleQueue()
        self.processes = [
            CONTEXT.Process(
                target=_run,
                args=(
                    common | (variables(rank, size) if size > 1 else {}),
                    self._messages,
                    function,
                    arguments,
                ),
            )
            for rank in range(size)
        ]
        for process in self.processes:
            process.start()

    def running(self):
        return any(process.is_alive() for process in self.processes)

    def kill(self):
        for process in self.processes:
            process.kill()
        for process in self.processes:
            process.join()

    def wait(self, seconds=120):
        """The exit codes; that of a rank which hangs is -9. Sets `messages`, which the ranks exited with."""
        deadline = time.monotonic() + seconds
        for process in self.processes:
            process.join(max(0, deadline - time.monotonic()))
        self.kill()
        self.messages = []
        while not self._messages.empty():
            self.messages.append(self._messages.get())
        return [process.exitcode for process in self.processes]


def command(*arguments):
    sys.argv = ["mogrpo-train", *arguments]
    train.main()


def start(size, *arguments, **options):
    """mogrpo-train on `size` ranks."""
    return Job(size, command, f"trainer.devices={size}", *arguments, **options)


def finish(size, *arguments, **options):
    job = start(size, *arguments, **options)
    assert job.wait() == [0] * size, job.messages


def tiny_run(model, folder):
    """Overrides for a run with 13 training prompts, whose epochs so end in a step of one prompt."""
    file = Path(folder) / "rows.json"
    file.write_text(json.dumps([{"prompt": f"say {chr(97 + i) * (1 + i % 5)}:"} for i in range(16)]))
    return [
        *(
            f"model.name={model}",
            "data=file",
            f"data.path={file}",
            "data.val_size=3",
            "data.val_batch_size=2",
        ),
        *("rewards=[]", "+rewards.vowels=tiny.vowels", "+rewards.brevity=tiny.brevity"),
        *("rollout.max_new_tokens=12", "rollout.group_size=4", "model.micro_batch_tokens=24"),
        *("optimizer.lr=0.01", "optimizer.weight_decay=0.1", "+trainer.enable_progress_bar=false"),
    ]


def completions(folder):
    return [json.loads(line) for line in Path(folder, "completions.jsonl").read_text().splitlines()]


def metrics(folder):
    """Without the timings."""
    with Path(folder, "metrics.csv").open() as file:
        return [
            {key: float(value) for key, value in row.items() if value and not key.startswith("time/")}
            for row in csv.DictReader(file)
        ]


def checkpoint(folder):
    return torch.load(Path(folder, "checkpoints/last.ckpt"))


def flat(tensors):
    return torch.cat([tensors[name].flatten() for name in sorted(tensors)])


def moments(folder, name="exp_avg"):
    return flat({i: state[name] for i, state in checkpoint(folder)["optimizer_states"][0]["state"].items()})
