"""The installed commands on large inputs: a million rows, 2,000 steps, and how soon they answer."""

import argparse
import csv
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import workloads as w
from pyarrow import parquet

BIN = Path(sys.executable).parent
SMALL = [f"model.name={w.MODEL}", "data.val_size=4", "data.batch_size=1", "rollout.group_size=4"]
SMALL += ["rollout.max_new_tokens=12", "+trainer.enable_progress_bar=false"]
WORDS = (Path(__file__).parents[1] / "lit_mogrpo/data/simplification.tsv").read_text("utf-8").split()


def resident_gb(field):
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024 / 1e9


def ends_after_a_step(completions, trainer_state):
    if trainer_state.global_step:
        print(resident_gb("VmHWM"), flush=True)
        os._exit(0)
    return list(map(len, completions))


def logs_memory(completions, log_metric):
    log_metric("resident", resident_gb("VmRSS"))
    log_metric("peak", resident_gb("VmHWM"))
    return [-abs(len(text) - 40) for text in completions]


def timed(command, *arguments, check=True):
    began = time.perf_counter()
    done = subprocess.run([BIN / command, *map(str, arguments)], capture_output=True, text=True)
    assert bool(done.returncode) != check, done.stderr
    return time.perf_counter() - began, done.stdout


def write_rows(path, count):
    draw = random.Random(0)
    rows = [{c: " ".join(draw.choices(WORDS, k=25)) for c in ("prompt", "reference")} for _ in range(count)]
    if path.stem == "chats":
        rows = [row | {"prompt": [{"role": "user", "content": row["prompt"]}]} for row in rows]
    if path.suffix == ".parquet":
        return parquet.write_table(pa.Table.from_pylist(rows), path)
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerows([("prompt", "reference"), *(row.values() for row in rows)])
        elif path.suffix == ".json":
            json.dump(rows, file)
        else:
            file.writelines(
                (row["prompt"] if path.suffix == ".txt" else json.dumps(row)) + "\n" for row in rows
            )


def rows(folder):
    print(
        "| File | MB | First step, 100 rows, s | 1,000,000 rows, s | More memory, GB |\n" + "|---" * 5 + "|"
    )
    for name in (
        "rows.csv",
        "rows.jsonl",
        "chats.jsonl",
        "rows.json",
        "rows.parquet",
        "rows.txt",
        "hub/train.parquet",
    ):
        figures, path = [], folder / name
        path.parent.mkdir(exist_ok=True)
        source = ["data=hub", f"data.path={path.parent}"] if path.parent != folder else [f"data.path={path}"]
        for count in (100, 1_000_000):
            write_rows(path, count)
            reward, out = (
                f"rewards=[{__file__}:ends_after_a_step]",
                f"output_dir={tempfile.mkdtemp(dir=folder)}",
            )
            seconds, printed = timed("mogrpo-train", *source, *SMALL, reward, out)
            figures.append((seconds, float(printed.split()[-1])))
        ((small, little), (large, much)), size = figures, path.stat().st_size / 1e6
        print(
            f"| `{name}` | {size:.0f} | {small:.0f} | {large:.0f} | {much - little:.1f} |",
            flush=True,
        )


def steps(folder):
    """On the model's first two layers, as all thirty would take an hour."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    AutoModelForCausalLM.from_pretrained(w.MODEL, num_hidden_layers=2).save_pretrained(folder / "model")
    AutoTokenizer.from_pretrained(w.MODEL).save_pretrained(folder / "model")
    run = ["data=simplification", f"rewards=[chrf,{__file__}:logs_memory]", "trainer.val_check_interval=500"]
    timed(
        "mogrpo-train",
        *run,
        *SMALL,
        f"model.name={folder}/model",
        "trainer.max_steps=2000",
        f"output_dir={folder}/run",
    )
    with (folder / "run/metrics.csv").open() as file:
        logged = [row for row in csv.DictReader(file) if row["extra/resident"]]
    print("| Steps | Median resident GB | Peak so far, GB |\n" + "|---" * 3 + "|")
    for end in (200, 600, 1000, 1500, 2000):
        part = logged[end - 100 : end]
        median = statistics.median(float(row["extra/resident"]) for row in part)
        print(f"| {end - 99} to {end} | {median:.2f} | {float(part[-1]['extra/peak']):.2f} |")
    seconds, _ = timed("mogrpo-report", folder / "run")
    print(f"\nIts report: {seconds:.1f} s, {(folder / 'run/report.html').stat().st_size / 1e3:.0f} kB")


def answers(folder):
    (folder / "bad.csv").write_text("question\nWhy?\n")
    print("| `mogrpo-train` with | Median seconds of 5 |\n|---|---|")
    for label, argument in {
        "`--help`": "--help",
        "an unknown key": "trainer.max_step=5",
        "a value out of range": "rollout.group_size=1",
        "a file without prompts": f"data.path={folder}/bad.csv",
        "a weight for no reward": "spec.weights={bleu:1}",
    }.items():
        runs = [
            timed("mogrpo-train", argument, f"output_dir={folder}/no", check=argument == "--help")
            for _ in range(5)
        ]
        print(f"| {label} | {statistics.median(seconds for seconds, _ in runs):.1f} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (answers, rows, steps)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default all")
    for name in parser.parse_args().parts or parts:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["HF_DATASETS_CACHE"] = f"{scratch}/cache"
            parts[name](Path(scratch))
            print()
