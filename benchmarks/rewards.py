"""Each reward's throughput through `Scorer`, beside the time of a training step.

Neural rewards other than toxic-bert have random weights in the published shapes.
"""

import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import transformers
from trainers import measure
from transformers import AutoTokenizer
from workloads import DATA, GROUP_SIZE, MODEL, PROMPTS_PER_STEP, WORKLOADS

from lit_mogrpo import rewards
from lit_mogrpo.data import WMTDataModule

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from servers import ChatHandler, serve
from tiny_rewards import save_beaver, save_bleurt, save_reward_model, save_trank

STEP = PROMPTS_PER_STEP * GROUP_SIZE


def shape(layers, hidden, heads, intermediate, **others):
    names = ("num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size")
    return dict(zip(names, (layers, hidden, heads, intermediate), strict=True)) | others


QWEN3_06B = shape(28, 1024, 16, 3072, num_key_value_heads=8, head_dim=128, vocab_size=49152)
QWEN3_06B["max_position_embeddings"] = 2048


def bleurt(folder, rows, layers):
    texts = [row["reference"] for row in rows]
    save_bleurt(folder, texts, pieces=4000, embedding_size=256, **shape(layers, 1152, 18, 4608))
    return rewards.BLEURT(folder)


def trank(folder, _):
    save_trank(folder, folder / "encoder", **shape(12, 768, 12, 3072, vocab_size=250002))
    AutoTokenizer.from_pretrained("FacebookAI/xlm-roberta-base").save_pretrained(folder)
    return rewards.TRank(folder, str(folder / "encoder"))


def reward_model(folder, _):
    save_reward_model(folder, "qwen3", **QWEN3_06B)
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)
    return rewards.RewardModel(folder)


def beaver(folder, _):
    save_beaver(folder, sizes=QWEN3_06B)
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)
    return rewards.BeaverReward(folder)


def judge(folder, url):
    return rewards.Judge(base_url=url, cache_dir=folder)


REWARDS = {
    "chrf": ("de-en", lambda *_: rewards.ChrF()),
    "length": ("de-en", lambda *_: rewards.Length()),
    "flesch": ("de-en", lambda *_: rewards.Flesch()),
    "jreadability": ("en-ja", lambda *_: rewards.JReadability()),
    "language, English": ("de-en", lambda *_: rewards.Language()),
    "language, Chinese": ("en-zh", lambda *_: rewards.Language()),
    "language, English, langdetect": ("de-en", lambda *_: rewards.Language(detector="langdetect")),
    "judge, a server that answers at once": ("de-en", None),
    "nontoxic": ("de-en", lambda *_: rewards.TextClassifier("unitary/toxic-bert", "toxic", avoid=True)),
    "trank": ("en-zh", trank),
    "bleurt, 32 layers": ("de-en", lambda *given: bleurt(*given, 32)),
    "reward_model, 0.6B": ("de-en", reward_model),
    "beaver_reward, 0.6B": ("de-en", beaver),
}


def seconds(reward, rows, groups, seed):
    """To score `groups` groups, whose completions are other rows' references."""
    chosen = random.Random(seed).sample(rows, groups * (GROUP_SIZE + 1))
    batch = {column: [row[column] for row in chosen[:groups]] for column in chosen[0]}
    texts = [[row["reference"] for row in chosen[groups + b :: groups]] for b in range(groups)]
    start = time.perf_counter()
    rewards.Scorer([reward], timeout=600)(batch, texts, [[[]] * GROUP_SIZE] * groups)
    return time.perf_counter() - start


def main():
    transformers.logging.disable_progress_bar()
    step = measure("ours", WORKLOADS["wmt"], 2, 0, {}, "wmt").total("seconds") / 2
    print(f"A training step of {STEP} completions takes {step:.1f} s.\n")
    print(f"| Reward | ms for {STEP} | Share of a step | Completions/s on {8 * STEP} |\n|---|---|---|---|")
    for name, (pair, build) in REWARDS.items():
        data = WMTDataModule(pair, years=[2022], path=DATA)
        data.setup()
        with tempfile.TemporaryDirectory() as folder, serve(ChatHandler) as server:
            server.reply = lambda _: "[[5]]"
            reward = build(Path(folder, "model"), data.train_rows) if build else judge(folder, server.url)
            # The first call loads the model.
            _, *small = (seconds(reward, data.train_rows, PROMPTS_PER_STEP, seed) for seed in range(4))
            large = seconds(reward, data.train_rows, 8 * PROMPTS_PER_STEP, seed=4)
        median = statistics.median(small)
        print(f"| {name} | {1000 * median:.1f} | {median / step:.2%} | {8 * STEP / large:.0f} |", flush=True)


if __name__ == "__main__":
    main()
