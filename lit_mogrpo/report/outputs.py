"""The same prompts' outputs, side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lit_mogrpo.report.runs import Record, Run

MOST_PROMPTS, MOST_LATEST, MOST_SPECS = 32, 4, 6
MOST_CHARACTERS = 4000


@dataclass
class Output:
    label: str
    run: Run | None
    record: Record


def compared(runs: Sequence[Run]) -> dict[str, list[Output]]:
    """By prompt: the first samples before training, then after. Prompts that most runs share come first."""
    outputs: dict[str, dict[Any, Output]] = {}
    for run in runs:
        for prompt, record in _texts(run, "before"):
            own = outputs.setdefault(prompt, {})
            if not record["sample"]:
                # Runs from one model and seed begin with the same text.
                text = record["completion"]
                label = "before" if text in own or len(runs) == 1 else f"{run.name}, before"
                own[text] = Output(label, None, record)
    for run in runs:
        for prompt, record in (*_texts(run, "after"), *_texts(run, "test")):
            spec, own = record.get("spec"), outputs.setdefault(prompt, {})
            label = run.method if run.is_evaluation else f"after step {run.validated_at}"
            label = ", ".join(filter(None, (run.name * (len(runs) > 1), label, spec)))
            if sum(output.run is run for output in own.values()) < MOST_SPECS:
                own.setdefault((run.index, spec), Output(label, run, record))
    shared = sorted(outputs, key=lambda prompt: -len(outputs[prompt]))[:MOST_PROMPTS]
    return {prompt: list(outputs[prompt].values()) for prompt in shared}


def latest(runs: Sequence[Run]) -> list[tuple[str, list[Output]]]:
    """Of runs that have trained since they last validated, samples of the last step."""
    return [
        (prompt, [Output(f"{run.name}, step {record['step']}", run, record)])
        for run in runs
        for prompt, record in [each for each in _texts(run, "latest") if each[1]["sample"] == 0][:MOST_LATEST]
    ]


def clipped(text: str) -> str:
    """The start and the end, where a prompt's question tends to be."""
    half, left_out = MOST_CHARACTERS // 2, len(text) - MOST_CHARACTERS
    return text if left_out <= 0 else f"{text[:half]}\n[{left_out:,} more characters]\n{text[-half:]}"


def _texts(run: Run, moment: str) -> Iterator[tuple[str, Record]]:
    for record in run.records.get(moment, ()):
        if "completion" in record:
            prompt = record["prompt"]
            if not isinstance(prompt, str):
                prompt = "\n".join(f"{message['role']}: {message['content']}" for message in prompt)
            yield prompt, record
