"""A policy that is one number, in a LightningModule with no base class of ours."""

import lightning
import torch
from tiny import make_trainer
from torch.utils.data import DataLoader

from lit_mogrpo.callbacks import Advantage


def opposed(x, luck, offsets):
    """`up` follows the action closely and `down` opposes it loosely, so equal weights give `down` away."""
    return torch.stack([x + 0.3 * luck[..., 0], -x + 1.5 * luck[..., 1]], -1) + offsets


class Dial(lightning.LightningModule):
    """Samples x around `mean`. Each prompt adds its own offsets to the rewards."""

    def __init__(self, rewards=opposed, names=("up", "down"), scale=1.0, spread=3.0, lr=0.05, seed=0):
        super().__init__()
        self.rewards, self.reward_names, self.spread, self.lr, self.seed = rewards, names, spread, lr, seed
        self.scale = torch.tensor(scale, dtype=torch.float64)
        self.mean = torch.nn.Parameter(torch.zeros(1, dtype=torch.float64))
        self.advantages, self.weights = [], []

    def setup(self, stage):
        self.advantage = Advantage.find(self.trainer)

    def play(self, mean, ids, draw=0):
        def normal(shape, *key):
            seeds = (hash((self.seed, int(i), *key)) for i in ids)
            generators = (torch.Generator().manual_seed(seed) for seed in seeds)
            return torch.stack([torch.randn(shape, generator=g, dtype=torch.float64) for g in generators])

        noise = normal((8, 4), draw)
        x = mean + noise[..., 0]
        offsets = self.spread * normal((1, len(self.reward_names)), -7)
        return x, self.rewards(x, noise[..., 1:], offsets) * self.scale

    def training_step(self, batch):
        x, rewards = self.play(self.mean.detach(), batch["id"])
        if spec := batch.get("spec"):
            spec.base_rewards = self.play(0.0, batch["id"], draw=1)[1].mean(1)
            self.weights.append(spec.weights)
        advantages = self.advantage(rewards, spec)
        self.advantages.append(advantages)
        loss = (advantages * (x - self.mean).square() / 2).mean()
        return {"loss": loss, "rewards": rewards, "advantages": advantages}

    def validation_step(self, batch):
        return {"rewards": self.play(self.mean.detach(), batch["id"])[1]}

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.lr)


def turn(module, *callbacks, steps=150, groups=2, held_out=0, **options):
    """Train, with a validation before and after if there are `held_out` prompts. Returns the trainer."""
    trainer = make_trainer(
        max_steps=steps,
        callbacks=list(callbacks),
        limit_val_batches=float(bool(held_out)),
        num_sanity_val_steps=0,
        use_distributed_sampler=False,
        **options,
    )
    val = DataLoader([{"id": -10 - i} for i in range(held_out)], batch_size=16) if held_out else None
    if held_out:
        trainer.validate(module, val, verbose=False)
    ids = range(trainer.global_rank, steps * groups * trainer.world_size, trainer.world_size)
    trainer.fit(module, DataLoader([{"id": i} for i in ids], batch_size=groups), val)
    return trainer
