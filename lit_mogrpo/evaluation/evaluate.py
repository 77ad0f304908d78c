"""An evaluation from start to end."""

import dataclasses
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from lit_mogrpo.callbacks.completion_log import score_fields
from lit_mogrpo.data import PromptDataModule
from lit_mogrpo.errors import require
from lit_mogrpo.evaluation.front import Front, check_reference
from lit_mogrpo.evaluation.judge import PairwiseJudge
from lit_mogrpo.evaluation.outputs import ColumnOutputs, ModelOutputs, Outputs, OutputSource
from lit_mogrpo.evaluation.results import Evaluation
from lit_mogrpo.options import ScoringOptions
from lit_mogrpo.pretrained import choose_device
from lit_mogrpo.rewards import Language, Reward, Scorer
from lit_mogrpo.rewards.signature import names_argument
from lit_mogrpo.rewards.text import Sample, read_samples

OWN_SCORES = ("corpus_chrf", "wrong_language", "wrong_language_vs_reference", "truncation_rate", "win_rate")
_POINTS = {"win": 1.0, "tie": 0.5, "loss": 0.0, "unreadable": math.nan}


def evaluate(
    data: PromptDataModule,
    source: OutputSource,
    rewards: Mapping[str, Reward] | Sequence[Reward] = (),
    *,
    baseline: OutputSource | None = None,
    judge: PairwiseJudge | None = None,
    language: Language | None = None,
    scoring: ScoringOptions | None = None,
    device: str = "auto",
    folder: Path | None = None,
    reference: Mapping[str, float] | None = None,
) -> Evaluation:
    """Score `source`'s outputs on `data`'s test split, and have `judge` compare them with `baseline`'s.

    `language` counts outputs in the wrong language, by default against the rows' `target_language`. `device`
    is for neural rewards. `folder` is written after each stage, so that a later failure loses nothing.
    `reference` is the corner from which a sweep's hypervolume is measured.
    """
    require((baseline is None) == (judge is None), "A win rate needs both a baseline and a judge.")
    data.setup("test")
    where = choose_device(device)
    scorer = _scorer(rewards, scoring or ScoringOptions(), data, source) if rewards else None
    require(
        reference is None or source.specs,
        "sweep.reference needs a sweep: a model that was trained with a spec.template.",
    )
    check_reference(reference, scorer.names if scorer else ())
    if isinstance(source, ModelOutputs) and source.steering:
        asked = {tuple(source.steering.around(shares)) for shares in source.specs.values()}
        require(len(asked) == len(source.specs), "The template says the same for two of the sweep's specs.")
    language = language or Language()
    for code in {row.get("target_language") for row in data.test_rows} if language.language is None else ():
        language.allows(Sample("", "a", language=code or ""))
    for each in filter(None, (source, baseline)):
        each.check(data)

    def save() -> None:
        if folder is not None:
            result.write(folder)

    outputs = source.outputs(data)
    samples = _samples(data, outputs)
    result = _unscored(data, outputs, list(source.specs))
    if isinstance(source, ModelOutputs) and folder is not None:
        result.write_records(folder)
    if scorer is not None:
        scorer.load(where)
        values = _add_rewards(result, scorer, data, outputs)
        if source.specs:
            by_spec = values.unflatten(1, (len(source.specs), -1))
            result.front = Front.of(by_spec, source.specs, _corner(scorer, values) | dict(reference or {}))
    _add_corpus_chrf(result, samples)
    _add_wrong_language(result, samples, language)
    if outputs.truncated is not None:
        result.add_mean("truncation_rate", torch.tensor(outputs.truncated, dtype=torch.float64))
    save()
    if baseline is not None and judge is not None:
        if isinstance(baseline, ColumnOutputs) and baseline.column == "reference":
            # Shown as the right answer too, the reference would win in either order.
            samples = [dataclasses.replace(sample, reference="") for sample in samples]
        _add_win_rate(result, samples, baseline.outputs(data), judge)
        save()
    return result


def _scorer(rewards: Any, options: ScoringOptions, data: PromptDataModule, source: OutputSource) -> Scorer:
    scorer = Scorer.of(rewards, options)
    scorer.check_columns(data.columns)
    for name, reward in scorer.rewards.items():
        require(
            name not in OWN_SCORES, f"Evaluation has a score of its own named {name!r}: rename the reward."
        )
        require(
            isinstance(source, ModelOutputs) or not names_argument(reward, "completion_ids"),
            f"The reward {name!r} reads completion_ids, which only a model's outputs have.",
        )
    return scorer


def _samples(data: PromptDataModule, outputs: Outputs) -> list[Sample]:
    rows = [row for row, group in zip(data.test_rows, outputs.texts, strict=True) for _ in group]
    columns: dict[str, Any] = {name: [row.get(name) for row in rows] for name in data.columns}
    return read_samples(columns["prompt"], [text for group in outputs.texts for text in group], columns)


def _unscored(data: PromptDataModule, outputs: Outputs, specs: list[str]) -> Evaluation:
    split = "val" if data.tests_on_validation else "test"
    records = []
    for b, (row, group) in enumerate(zip(data.test_rows, outputs.texts, strict=True)):
        for g, text in enumerate(group):
            record = {"group": data.test_indices[b], "sample": g, "prompt": row["prompt"], "completion": text}
            if specs:
                record["spec"] = specs[g * len(specs) // len(group)]
            if outputs.ids is not None and outputs.truncated is not None:
                record |= {"length": len(outputs.ids[b][g]), "truncated": outputs.truncated[b][g]}
            records.append({"split": split} | record)
    return Evaluation(split, len(data.test_rows), records)


def _by_prompt(values: Sequence[float | None], result: Evaluation) -> Tensor:
    numbers = [math.nan if value is None else value for value in values]
    return torch.tensor(numbers, dtype=torch.float64).view(result.prompts, -1)


def _add_rewards(result: Evaluation, scorer: Scorer, data: PromptDataModule, outputs: Outputs) -> Tensor:
    """Returns them as [prompts, samples, K]."""
    ids = outputs.ids or [[[] for _ in group] for group in outputs.texts]
    fields: list[dict[str, Any]] = []
    batches = tqdm(data.test_dataloader(), desc="Scoring", unit="batch", leave=False, disable=None)
    for number, batch in enumerate(batches):
        rows = slice(number * data.val_batch_size, (number + 1) * data.val_batch_size)
        fields += score_fields(scorer(batch, outputs.texts[rows], ids[rows]), scorer.names)
    for record, scored in zip(result.records, fields, strict=True):
        record |= scored
    values = [_by_prompt([scored["rewards"][name] for scored in fields], result) for name in scorer.names]
    for name, own in zip(scorer.names, values, strict=True):
        result.add_mean(name, own)
    return torch.stack(values, -1)


def _corner(scorer: Scorer, values: Tensor) -> dict[str, float]:
    """Each reward's worst score, if it states one, or else the lowest that it gave."""
    lowest = values.nan_to_num(math.inf).amin((0, 1)).nan_to_num(posinf=0).tolist()
    return {n: getattr(r, "worst", low) for (n, r), low in zip(scorer.rewards.items(), lowest, strict=True)}


def _add_corpus_chrf(result: Evaluation, samples: list[Sample]) -> None:
    from sacrebleu.metrics import CHRF

    if kept := [sample for sample in samples if sample.reference]:
        score = CHRF().corpus_score([s.text for s in kept], [[s.reference for s in kept]])
        result.scores["corpus_chrf"], result.missing["corpus_chrf"] = score.score, len(samples) - len(kept)


def _add_wrong_language(result: Evaluation, samples: list[Sample], language: Language) -> None:
    right = language.score(samples)
    if all(value is None for value in right):
        return
    result.add_mean("wrong_language", 1 - _by_prompt(right, result))
    for record, value in zip(result.records, right, strict=True):
        record["wrong_language"] = None if value is None else not value
    if language.detector != "langdetect":
        return
    # Table 5 of the paper allows for the references that langdetect rejects.
    references = language.score([Sample(s.prompt, s.reference, language=s.language) for s in samples])
    pairs = [(a, b) for a, b, s in zip(right, references, samples, strict=True) if s.reference]
    if accepted := sum(b or 0 for _, b in pairs):
        result.scores["wrong_language_vs_reference"] = 1 - sum(a or 0 for a, _ in pairs) / accepted


def _add_win_rate(result: Evaluation, samples: list[Sample], baseline: Outputs, judge: PairwiseJudge) -> None:
    size, sent = len(samples) // result.prompts, judge.client.requests
    others = [group[g % len(group)] for group in baseline.texts for g in range(size)]
    verdicts = judge.compare(samples, others)
    for record, other, pair in zip(result.records, others, verdicts, strict=True):
        record |= {"baseline": other, "verdicts": list(pair)}
    # A pair that was read in one order only would bring the judge's liking for a position back in.
    result.add_mean("win_rate", _by_prompt([(_POINTS[a] + _POINTS[b]) / 2 for a, b in verdicts], result))
    counts = Counter(verdict for pair in verdicts for verdict in pair)
    result.judge = {
        "model": judge.client.model,
        "wins": counts["win"],
        "losses": counts["loss"],
        "ties": counts["tie"],
        "unreadable": counts["unreadable"],
        "contradictions": sum(set(pair) == {"win", "loss"} for pair in verdicts),
        "requests": judge.client.requests - sent,
    }
