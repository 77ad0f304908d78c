"""Asking a model for a trade-off in its prompt."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

from lit_mogrpo.errors import InputError, loading, require
from lit_mogrpo.files import read_stored, write_json
from lit_mogrpo.pretrained import optional_file
from lit_mogrpo.types import Prompt
from lit_mogrpo.wording import text_key

FILE, FORMAT = "steering.json", 1
LEVELS = ("low", "medium", "high")

Wanted = str | Mapping[str, float]
"""A profile's name, or weights by reward."""

_FIELD = re.compile(r"\{([\w.-]+)\}")


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def check_weights(weights: Any, where: str) -> None:
    """Refuse what is wrong whatever the rewards are."""
    require(
        isinstance(weights, Mapping),
        f"{where} must map reward names to weights, as in {{chrf: 1, flesch: 2}}, not {weights!r:.80}.",
    )
    for name, weight in weights.items():
        require(
            is_number(weight) and weight >= 0,
            f"{where}: the weight for {name!r} must be a number of at least 0, not {weight!r}.",
        )


def check_names(given: Any, names: Sequence[str], where: str) -> None:
    for name in given:
        require(name in names, f"{where} names {name!r}, but the rewards are {', '.join(names)}.")


def weight_row(weights: Any, names: Sequence[str], where: str) -> list[float]:
    """In the order of `names`. A reward that is left out has weight 1."""
    if isinstance(weights, Mapping):
        check_names(weights, names, where)
    check_weights(weights, where)
    row = [float(weights.get(name, 1)) for name in names]
    require(any(row), f"{where}: the weights are all 0, so nothing is asked for.")
    return row


@dataclass
class Steering:
    """The trade-offs that have names, and the template that puts one into a prompt.

    In `template`, `{prompt}` is the prompt, `{profile}` the `wording` (or else the name) of the nearest
    profile, `{weights}` each reward's share as a number, and `{<a reward's name>}` its share as one of
    `levels`.
    """

    rewards: Sequence[str]
    template: str | None = None
    profiles: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    wording: Mapping[str, str] = field(default_factory=dict)
    levels: Sequence[str] = LEVELS
    data_template: str | None = None
    """What the data did to a prompt before `template`. Only `render_prompt` applies it."""

    def __post_init__(self) -> None:
        require(
            isinstance(self.profiles, Mapping) and all(isinstance(name, str) for name in self.profiles),
            "spec.profiles must map names to weights, as in {simple: {chrf: 1, flesch: 3}}.",
        )
        self._rows = {n: weight_row(w, self.rewards, f"spec.profiles.{n}") for n, w in self.profiles.items()}
        for (a, first), (b, second) in itertools.combinations(self._rows.items(), 2):
            require(
                math.dist(_shares(first), _shares(second)) > 1e-9 and text_key(a) != text_key(b),
                f"The profiles {a!r} and {b!r} are the same. A reward that is left out has weight 1.",
            )
        fields = set() if self.template is None else self._checked_fields()
        require(
            isinstance(self.wording, Mapping)
            and all(name in self.profiles and isinstance(text, str) for name, text in self.wording.items()),
            f"spec.wording must map names of spec.profiles ({', '.join(self.profiles)}) to text.",
        )
        require("profile" in fields or not self.wording, "spec.wording needs {profile} in spec.template.")
        require(
            isinstance(self.levels, list | tuple)
            and len(self.levels) >= 2
            and all(isinstance(level, str) for level in self.levels),
            f"spec.levels must list two or more words, the least first, not {self.levels!r}.",
        )
        require(
            fields & set(self.rewards) or tuple(self.levels) == LEVELS,
            f"spec.levels needs a reward's name in spec.template, as in {{{self.rewards[0]}}}.",
        )

    def _checked_fields(self) -> set[str]:
        fields = set(_FIELD.findall(self.template)) if isinstance(self.template, str) else set()
        known = [*(["profile"] if self.profiles else []), "weights", *self.rewards]
        choices = ", ".join(f"{{{name}}}" for name in known)
        for name in sorted(fields - {"prompt", *known}):
            hint = " {profile} needs spec.profiles." if name == "profile" else ""
            raise InputError(f"spec.template has {{{name}}}, but knows only {{prompt}}, {choices}.{hint}")
        require(
            "prompt" in fields and len(fields) > 1,
            f"spec.template must contain {{prompt}} and one of {choices}, not {self.template!r}.",
        )
        return fields

    def weights(self, wanted: Wanted, where: str = "The trade-off") -> list[float]:
        """In the order of `rewards`."""
        if not isinstance(wanted, str):
            return weight_row(wanted, self.rewards, where)
        for name, row in self._rows.items():
            if text_key(name) == text_key(wanted):
                return row
        raise InputError(
            f"{where} is {wanted!r:.60}, but the profiles are: {', '.join(self._rows) or 'none'}."
        )

    def shares(self, wanted: Wanted) -> dict[str, float]:
        """Weights that add up to 1."""
        return dict(zip(self.rewards, _shares(self.weights(wanted)), strict=True))

    def label(self, wanted: Wanted) -> str:
        return wanted if isinstance(wanted, str) else _spelt(self.shares(wanted))

    def sweep(self, specs: Sequence[Wanted] | None, default: Sequence[Wanted]) -> dict[str, dict[str, float]]:
        """The shares of each of `specs`, by its label."""
        require(
            specs is None or (isinstance(specs, list | tuple) and specs),
            f"sweep.specs must list profiles or weights, as in [simple, {{chrf: 2}}], not {specs!r}.",
        )
        labelled = {self.label(each): self.shares(each) for each in specs or default}
        require(len(labelled) == len(specs or default), "sweep.specs has the same spec twice.")
        return labelled

    def render(self, prompt: Prompt, wanted: Wanted) -> Prompt:
        """`prompt`, asking for `wanted`. In a chat, the template is applied to the user's last message."""
        return _inserted(prompt, self.around(wanted))

    def render_all(self, prompts: Iterable[Prompt], wanted: Wanted) -> Iterable[Prompt]:
        parts = self.around(wanted)
        return (_inserted(prompt, parts) for prompt in prompts)

    def longest(self, prompts: Iterable[Prompt]) -> Iterable[Prompt]:
        """`prompts` with the most that the template adds, to check their lengths by."""
        if self.template is None:
            return prompts
        return self.render_all(prompts, max(self.choices(), key=lambda each: len("".join(self.around(each)))))

    def around(self, wanted: Wanted) -> list[str]:
        """The template's text before and after the prompt."""
        share = self.shares(wanted)
        values = {name: self._level(value) for name, value in share.items()}
        values["weights"] = _spelt(share)
        if self._rows:
            nearest = min(self._rows, key=lambda name: math.dist(_shares(self._rows[name]), share.values()))
            values["profile"] = self.wording.get(nearest, nearest)
        parts = (self.template or "{prompt}").split("{prompt}")
        return [_FIELD.sub(lambda match: values[match[1]], part) for part in parts]

    def _level(self, share: float) -> str:
        # Against the mean of the other rewards, so that equal weights are in the middle for any K.
        standing = share / (share + (1 - share) / max(1, len(self.rewards) - 1))
        return self.levels[min(int(round(standing, 9) * len(self.levels)), len(self.levels) - 1)]

    def choices(self) -> list[Wanted]:
        """The profiles. Without any, a spread of weights that each give another prompt."""
        if self.profiles:
            return list(self.profiles)
        spread: list[Wanted] = [dict.fromkeys(self.rewards, 1.0)]
        for others in (0.0, 1 / 3):
            spread += [dict.fromkeys(self.rewards, others) | {name: 1.0} for name in self.rewards]
        distinct = {tuple(self.around(wanted)): wanted for wanted in reversed(spread)}
        return sorted(distinct.values(), key=lambda wanted: _shares(self.weights(wanted)), reverse=True)

    def save(self, folder: Path) -> None:
        profiles = {name: dict(zip(self.rewards, row, strict=True)) for name, row in self._rows.items()}
        write_json(folder / FILE, {"format_version": FORMAT, **asdict(self), "profiles": profiles})

    @classmethod
    def of(cls, model: str | Path) -> "Steering | None":
        """What a model's folder or Hub repository carries; None if it was trained without a template."""
        file = optional_file(str(model), FILE)
        if file is None:
            return None
        with loading(str(file)):
            return cls(**read_stored(file, FORMAT))


def render_prompt(model: str | Path, prompt: Prompt, wanted: Wanted) -> Prompt:
    """The prompt that asks `model`, the `model/` of a run with a `spec.template`, for a trade-off.

    `prompt` is as in the run's data, before any template.
    """
    steering = Steering.of(model)
    if steering is None:
        raise InputError(f"{model} has no {FILE}: it is not a model that was trained with a spec.template.")
    if steering.data_template is not None:
        prompt = _inserted(prompt, steering.data_template.split("{prompt}"))
    return steering.render(prompt, wanted)


def _inserted(prompt: Prompt, parts: list[str]) -> Prompt:
    if isinstance(prompt, str):
        return prompt.join(parts)
    last = max((i for i, message in enumerate(prompt) if message["role"] == "user"), default=None)
    require(last is not None, f"spec.template applies to a user's message, and {prompt!r:.60} has none.")
    return [m | {"content": m["content"].join(parts)} if i == last else m for i, m in enumerate(prompt)]


def _shares(row: Sequence[float]) -> list[float]:
    return [weight / sum(row) for weight in row]


def _spelt(shares: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {share:.2f}" for name, share in shares.items())
