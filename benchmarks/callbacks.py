"""Milliseconds of processor time that a step spends in the callbacks, for a small and a large batch."""

import statistics
import time

import torch
from lightning import LightningModule, Trainer

from lit_mogrpo.callbacks import BalancedAdvantage, DirichletSpec, MOGRPOAdvantage, RewardMonitor


def milliseconds(work):
    times = []
    for _ in range(30):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return 1000 * statistics.median(times)


def measure(groups, size, count):
    module, trainer = LightningModule(), Trainer(barebones=True, accelerator="cpu")
    module.reward_names = names = [f"r{k}" for k in range(count)]
    rewards = torch.randn(groups, size, count, dtype=torch.float64) @ torch.rand(count, count).double()
    sampler, monitor = DirichletSpec(template="{weights} {prompt}"), RewardMonitor()
    sampler.setup(trainer, module, "fit")
    monitor.setup(trainer, module, "fit")
    batch, plain, balanced = {"prompt": ["a prompt"] * groups}, MOGRPOAdvantage(), BalancedAdvantage()
    spec, floored = sampler.sample(0, groups), sampler.sample(0, groups)
    floored.floors = dict.fromkeys(names, 0.0)
    outputs = {"rewards": rewards, "advantages": plain(rewards)}
    parts = {
        "spec and template": lambda: sampler.on_train_batch_start(trainer, module, batch, 0),
        "mo_grpo": lambda: plain(rewards, spec),
        "with floors": lambda: plain(rewards, floored),
        "balanced": lambda: balanced(rewards, spec),
        "monitor": lambda: monitor.on_train_batch_end(trainer, module, outputs, {}, 0),
    }
    print(f"{groups} x {size} x {count}:", ", ".join(f"{n} {milliseconds(f):.2f}" for n, f in parts.items()))


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    measure(4, 8, 2)
    measure(512, 16, 8)
