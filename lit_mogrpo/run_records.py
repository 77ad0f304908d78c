"""Reading what a run folder holds, while the run is going too. It needs no torch."""

import csv
import re
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from lit_mogrpo.errors import loading
from lit_mogrpo.run_folder import CONFIG, METRICS, POLICY

Moment = tuple[int, bool]
"""A step, and whether this is the validation after it. Records come in this order."""

_LINE_START = re.compile(rb'\{"split": "(train|val)", "step": (\d+)')


def read_config(file: Path) -> dict[str, Any]:
    """Empty if there is none, or it is another program's."""
    with loading(str(file)):
        config = yaml.safe_load(file.read_bytes()) if file.is_file() else {}
    ours = isinstance(config, dict) and all(
        isinstance(config.get(key), dict) for key in ("model", "data", "rollout")
    )
    return config if ours else {}


def config_behind(model: Any) -> dict[str, Any]:
    """That of the run which trained `model`, if it is in a run folder."""
    folder = Path(str(model)).expanduser().resolve().parent
    in_a_run = model is not None and Path(str(model)).expanduser().is_dir() and (folder / METRICS).is_file()
    return read_config(folder / CONFIG) if in_a_run else {}


def is_control(config: Container[str]) -> bool:
    """Whether a config is of the task `control`, and not of `language`."""
    return "env" in config


def is_policy(model: Any) -> bool:
    """Whether `model.name` is that of a control policy."""
    return model is not None and Path(str(model), POLICY).expanduser().is_file()


def leaves(node: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def shareable(config: Mapping[str, Any]) -> dict[str, Any]:
    """Settings by dotted key, less where a secret might be: addresses, and arguments of others' classes."""
    values = dict(leaves(config))
    targets = {k.removesuffix("_target_"): str(v) for k, v in values.items() if k.endswith("._target_")}
    others = tuple(section for section, target in targets.items() if not target.startswith("lit_mogrpo."))
    return {
        key: value
        for key, value in values.items()
        if key.endswith("._target_") or not (key.startswith(others) or key.endswith(".base_url"))
    }


def metric_rows(path: Path) -> Iterator[dict[str, str]]:
    if path.exists():
        with path.open(newline="", encoding="utf-8") as file:
            # A full disk, or a write that is under way, leaves half a row.
            yield from csv.DictReader(line for line in file if line.endswith(("\n", "\r")))


def moment_of(row: Mapping[str, str]) -> Moment:
    return int(float(row["step"])), any(name.startswith("val/") and cell for name, cell in row.items())


def completion_lines(path: Path) -> Iterator[tuple[Moment, bytes]]:
    """The whole lines of a training run's completions, unparsed."""
    if path.exists():
        with path.open("rb") as file:
            for line in file:
                if not (start := _LINE_START.match(line)) or not line.endswith(b"\n"):
                    return
                yield (int(start[2]), start[1] == b"val"), line
