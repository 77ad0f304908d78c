"""From a command line as people type it to Hydra's overrides."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from lit_mogrpo.cli.mistakes import check_arguments
from lit_mogrpo.errors import require
from lit_mogrpo.run_records import config_behind, is_control, is_policy

_CHOOSING = {"experiment", "task", "data"}
"""A command that names one of these says for itself what to run."""
_PATHS = {"data.path", "data.test_path"}
_MULTIRUN = {"-m", "--multirun"}
_TEXT_KEY = re.compile(r"(path|template|dir|file|criteria|resume|hypotheses|baseline|\.name|\.columns\..*)$")


def overrides(arguments: Iterable[str] | None = None) -> dict[str, str]:
    """The keys and groups that the command line sets, with their values as typed."""
    if arguments is None:
        arguments = HydraConfig.get().overrides.task if HydraConfig.initialized() else ()
    parts = (argument.partition("=") for argument in arguments)
    return {key.lstrip("+~"): value.strip("'\"") for key, _, value in parts}


def is_under(key: str, section: str) -> bool:
    return f"{key}.".startswith(f"{section}.")


def continues_a_run(values: Mapping[str, str]) -> bool:
    """Whether a command takes its settings from the run that it resumes."""
    return values.get("resume", "null") not in ("auto", "null") and not _CHOOSING & set(values)


def evaluates_a_run(values: Mapping[str, str]) -> bool:
    """Whether an evaluation takes its data, rewards and sampling from the run that trained its model."""
    name = values.get("model.name", "")
    swept = [config_behind(each) for each in ([name] if config_behind(name) else name.split(",")) if each]
    trained = next(filter(None, swept), {})
    paths = {key.removeprefix("data.") for key in _PATHS & set(values)}
    # The control task is implied by the policy, and so says nothing against the run's settings.
    named = ({"experiment", "env"} if is_control(trained) else _CHOOSING) & set(values)
    follows = bool(trained) and not named and paths <= set(trained["data"])
    require(
        all(swept) or not follows, "Not all of these models are runs': name the experiment or data for all."
    )
    return follows


def for_hydra(arguments: list[str], evaluates: bool = False) -> list[str]:
    """A second pass changes nothing, which matters as Lightning starts further ranks with the result."""
    # The deepspeed launcher adds an argument that repeats LOCAL_RANK.
    arguments = [argument for argument in arguments if not argument.startswith("--local_rank=")]
    check_arguments(arguments)
    # Of several lists of rewards, the last holds.
    replaced = [place for place, argument in enumerate(arguments) if argument.startswith("rewards=")][:-1]
    arguments = [argument for place, argument in enumerate(arguments) if place not in replaced]
    sweeps = bool({*_MULTIRUN, "hydra.mode=MULTIRUN"} & set(arguments))
    arguments = [
        _quoted(each, sweeps) for argument in arguments for each in _own_rewards_apart(argument, sweeps)
    ]
    # Lightning appends overrides, and argparse wants them side by side.
    return sorted(_with_a_default(arguments, evaluates), key=lambda argument: argument not in _MULTIRUN)


def _own_rewards_apart(argument: str, sweeps: bool) -> list[str]:
    """`rewards=[chrf,mine.py:f]` is short for `rewards=[chrf] +rewards.f=mine.py:f`."""
    if not (listed := re.fullmatch(r"rewards=(?:\[([^\[\]]*)\]|([^\[\]]*))", argument)):
        return [argument]
    entries = [entry.strip(" '\"") for entry in (listed[1] or listed[2] or "").split(",")]
    own = [entry for entry in entries if re.search("[.:]", entry) and not entry.endswith(".yaml")]
    bare_list = "," in (listed[2] or "")
    if (bare_list and sweeps) or not (own or bare_list):
        return [argument]
    built_in = [entry for entry in entries if entry not in own]
    names = [re.split(r"[.:/\\]", entry.removesuffix(".py"))[-1] for entry in own]
    for name, entry in zip(names, own, strict=True):
        require(
            (names + built_in).count(name) == 1 and name.isascii(),
            f"Rewards need names of their own, in ASCII, and {name!r} is none: +rewards.NAME={entry}.",
        )
    named = (f"++rewards.{name}={entry}" for name, entry in zip(names, own, strict=True))
    return [f"rewards=[{','.join(built_in)}]", *named]


def _quoted(argument: str, sweeps: bool) -> str:
    """Hydra wants quotes, inside the shell's, around such text as `my prompts (1).csv` or `質問`."""
    key, _, value = argument.partition("=")
    is_text = _TEXT_KEY.search(key)
    is_structure = not is_text and re.match(r"\[|\{\s*[\w.-]+\s*:", value)
    if key.startswith("-") or not value or is_structure or (sweeps and "," in value):
        return argument
    with suppress(HydraException):
        (parsed,) = OverridesParser.create().parse_overrides([argument])
        if not (is_text and parsed.is_sweep_override() and not sweeps):
            return argument
    return f"{key}={QuotedString(value, Quote.single).with_quotes()}"


def _with_a_default(arguments: list[str], evaluates: bool) -> list[str]:
    """Add the quickstart to a command that names no experiment, task, data, config or run of its own.

    It is not a default in train.yaml, where its settings would leak into runs on other data. A command that
    names an environment or a control policy gets the control task instead, and one with a file `data=file`.
    """
    values = overrides(arguments)
    if {*_CHOOSING, "--config-name", "-cn"} & set(values):
        return arguments
    policy = is_policy(values.get("model.name"))
    adopts = continues_a_run(values) or (evaluates and not policy and evaluates_a_run(values))
    if adopts or policy:
        # Its keys are those of the run's config, which Hydra has not seen.
        arguments = [re.sub(r"^~(rewards\.\w+)$", r"\1=null", a) if evaluates else a for a in arguments]
        arguments = [f"++{a}" if re.match(r"\w+\.[\w.]+=", a) else a for a in arguments]
    if adopts and "env" not in values:
        return arguments
    if policy or any(is_under(key, "env") for key in values):
        default = "task=control"
    else:
        default = "data=file" if _PATHS & set(values) else "experiment=quickstart"
    # argparse wants all overrides side by side.
    first = next((i for i, a in enumerate(arguments) if "=" in a and not a.startswith("-")), 0)
    return [*arguments[:first], default, *arguments[first:]]
