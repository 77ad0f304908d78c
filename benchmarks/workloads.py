"""The prompts and settings that both trainers are given."""

import json
import os
import random
from pathlib import Path

from lit_mogrpo.data import WMTDataModule
from lit_mogrpo.data.download import default_cache, download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS_PER_STEP = 4
GROUP_SIZE = 8
MAX_NEW_TOKENS = 96
TEMPERATURE = 0.7
BETA = 0.04
LEARNING_RATE = 2e-6

DATA = os.environ.get("LIT_MOGRPO_TEST_DATA")
ALPACA_URL = "https://raw.githubusercontent.com/tatsu-lab/stanford_alpaca/main/alpaca_data.json"


def wmt() -> list[tuple[str, str]]:
    data = WMTDataModule("de-en", years=[2022], path=DATA)
    data.prepare_data()
    data.setup()
    return [(row["prompt"], row["reference"]) for row in data.train_rows]


def alpaca() -> list[tuple[str, str]]:
    file = Path(DATA or default_cache()) / "alpaca" / "alpaca_data.json"
    if not DATA:
        download(ALPACA_URL, file)
    rows = json.loads(file.read_text(encoding="utf-8"))[:2000]
    return [(f"{r['instruction']}\n\n{r['input']}".strip(), r["output"]) for r in rows if r["output"].strip()]


WORKLOADS = {"wmt": wmt, "alpaca": alpaca}


def draw(workload: str, steps: int, seed: int) -> list[dict]:
    """Random rows for `steps` steps, as chats so that both trainers apply the chat template."""
    pairs = random.Random(seed).sample(WORKLOADS[workload](), steps * PROMPTS_PER_STEP)
    return [{"prompt": [{"role": "user", "content": text}], "reference": answer} for text, answer in pairs]
