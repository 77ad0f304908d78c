"""The prompts and settings that both trainers are given."""

import math
import os
import random
import string
from dataclasses import dataclass, replace

from lit_mogrpo.data import AlpacaFarmDataModule, WMTDataModule

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGER_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
PROMPTS_PER_STEP = 4
GROUP_SIZE = 8
MAX_NEW_TOKENS = 96
TEMPERATURE = 0.7
BETA = 0.04
LEARNING_RATE = 2e-6

DATA = os.environ.get("LIT_MOGRPO_TEST_DATA")


@dataclass(frozen=True)
class Workload:
    """A step's work. With a group size of 1 it is an evaluation, in which a step is all the prompts."""

    prompts: str
    prompts_per_step: int = PROMPTS_PER_STEP
    group_size: int = GROUP_SIZE
    max_new_tokens: int = MAX_NEW_TOKENS
    model: str = MODEL
    lora_rank: int | None = None
    bfloat16: bool = False
    device: str = "cpu"
    median_length: int | None = None
    """Imposes the completions' lengths, for models whose own mean nothing."""
    reward_model: str | None = None
    """A third reward, on our side only."""
    warmup_steps: int = 0
    """Taken first and not timed."""
    trl_rows: tuple[int, ...] = (2, 4, 8)
    """The rows per pass that TRL is tried with."""

    @property
    def evaluates(self) -> bool:
        return self.group_size == 1

    def lengths(self, seed: int, step: int) -> list[int]:
        """Log-normal, with a tail that the limit cuts off. Siblings are more alike than strangers."""
        rng = random.Random(f"{seed} {step}")
        centres = [rng.gauss(math.log(self.median_length), 0.5) for _ in range(self.prompts_per_step)]
        drawn = (math.exp(rng.gauss(centre, 0.35)) for centre in centres for _ in range(self.group_size))
        return [min(self.max_new_tokens, math.ceil(length)) for length in drawn]


_ALPACA = Workload("alpaca")
HEADLINE = {name: Workload(name, trl_rows=(2, 4, 8, 1)) for name in ("wmt", "alpaca")}
WIDER = {
    "long-outputs": Workload("essays", 2, max_new_tokens=384, trl_rows=(1, 2, 4)),
    "long-prompts": Workload("documents", 1, max_new_tokens=32, trl_rows=(1, 2, 4)),
    "groups-of-4": replace(_ALPACA, prompts_per_step=8, group_size=4),
    "groups-of-32": replace(_ALPACA, prompts_per_step=1, group_size=32),
    "360m": replace(_ALPACA, prompts_per_step=2, model=LARGER_MODEL),
    "lora": replace(_ALPACA, lora_rank=16),
    "360m-lora": Workload("wmt", 2, model=LARGER_MODEL, lora_rank=16),
    "eval": Workload("alpaca", 128, 1, trl_rows=(32, 64, 128)),
    "360m-eval": Workload("wmt", 64, 1, model=LARGER_MODEL, trl_rows=(16, 32, 64)),
}
WORKLOADS = HEADLINE | WIDER


def wmt() -> list[dict]:
    data = WMTDataModule("de-en", years=[2022], path=DATA)
    data.setup()
    return data.train_rows


def alpaca() -> list[dict]:
    return [row for row in AlpacaFarmDataModule(path=DATA).read()[:2000] if row["reference"]]


def essays() -> list[dict]:
    """Short instructions whose own answers are the longest."""
    rows = [row for row in alpaca() if len(row["prompt"]) < 120]
    return sorted(rows, key=lambda row: -len(row["reference"]))[:100]


def documents() -> list[dict]:
    """English news sentences, strung together to about 1,000 tokens."""
    rows, sentences = [], []
    for row in wmt():
        sentences.append(row["reference"])
        if len(text := " ".join(sentences)) > 4400:
            rows.append({"prompt": f"{text}\n\nSum this up in one sentence.", "reference": sentences[0]})
            sentences = []
    return rows


def noise() -> list[dict]:
    """Prompts of 30 to 130 random letters, and references like what `shapes.py`'s models write."""
    rng = random.Random(0)
    return [
        {
            "prompt": "".join(rng.choices(string.ascii_lowercase, k=rng.randint(30, 130))),
            "reference": " ".join(f"w{rng.randrange(500)}" for _ in range(30)),
        }
        for _ in range(1000)
    ]


def draw(workload: Workload, steps: int, seed: int) -> list[dict]:
    """Random rows for `steps` steps, as chats so that both trainers apply the chat template."""
    source = {f.__name__: f for f in (wmt, alpaca, essays, documents, noise)}[workload.prompts]
    count = 1 if workload.evaluates else workload.warmup_steps + steps
    rows = random.Random(seed).sample(source(), count * workload.prompts_per_step)
    return [{"prompt": [{"role": "user", "content": r["prompt"]}], "reference": r["reference"]} for r in rows]
