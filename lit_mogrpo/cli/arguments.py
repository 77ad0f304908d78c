"""From a command line as people type it to Hydra's overrides."""

import re
from collections.abc import Iterable, Mapping

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from lit_mogrpo.errors import require
from lit_mogrpo.run_records import is_policy

_CHOOSING = {"experiment", "task", "data"}
"""A command that names one of these says for itself what to run."""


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


def for_hydra(arguments: list[str]) -> list[str]:
    """A second pass changes nothing, which matters as Lightning starts further ranks with the result."""
    require(
        not any("api_key=" in argument for argument in arguments),
        "A key on the command line would be recorded. Put it in OPENAI_API_KEY.",
    )
    # The deepspeed launcher adds an argument that repeats LOCAL_RANK.
    arguments = [argument for argument in arguments if not argument.startswith("--local_rank=")]
    arguments = [_quoted(each) for argument in arguments for each in _own_rewards_apart(argument)]
    # Lightning appends overrides, and argparse wants them side by side.
    return sorted(_with_a_default(arguments), key=lambda argument: argument not in ("-m", "--multirun"))


def _own_rewards_apart(argument: str) -> list[str]:
    """`rewards=[chrf,mine.py:f]` is short for `rewards=[chrf] +rewards.f=mine.py:f`."""
    if not (listed := re.fullmatch(r"rewards=(?:\[([^\[\]]*)\]|([^\[\],]*))", argument)):
        return [argument]
    entries = [entry.strip(" '\"") for entry in (listed[1] or listed[2] or "").split(",")]
    own = [entry for entry in entries if re.search("[.:]", entry) and not entry.endswith(".yaml")]
    if not own:
        return [argument]
    built_in = [entry for entry in entries if entry not in own]
    names = [re.split(r"[.:/\\]", entry.removesuffix(".py"))[-1] for entry in own]
    for name, entry in zip(names, own, strict=True):
        require(
            (names + built_in).count(name) == 1,
            f"Two rewards are named {name!r}. Give one a name of its own: +rewards.NAME={entry}.",
        )
    named = (f"++rewards.{name}={entry}" for name, entry in zip(names, own, strict=True))
    return [f"rewards=[{','.join(built_in)}]", *named]


def _quoted(argument: str) -> str:
    """Hydra wants quotes, inside the shell's, around such text as `my prompts (1).csv` or `質問`."""
    key, _, value = argument.partition("=")
    if key.startswith("-") or not value or re.match(r"""[\['"]|\{\s*[\w.-]+\s*:""", value):
        return argument
    try:
        OverridesParser.create().parse_overrides([argument])
    except HydraException:
        return f"{key}={QuotedString(value, Quote.single).with_quotes()}"
    return argument


def _with_a_default(arguments: list[str]) -> list[str]:
    """Add the quickstart to a command that names no experiment, task, data, config or run of its own.

    It is not a default in train.yaml, where its settings would leak into runs on other data. A command that
    names an environment or a control policy gets the control task instead, and one with a file `data=file`.
    """
    values = overrides(arguments)
    if {*_CHOOSING, "--config-name", "-cn"} & set(values):
        return arguments
    resumes, policy = continues_a_run(values), is_policy(values.get("model.name"))
    if resumes or policy:
        # Its keys are those of the run's config, which Hydra has not seen.
        arguments = [f"++{a}" if re.match(r"\w+\.[\w.]+=", a) else a for a in arguments]
    if resumes and "env" not in values:
        return arguments
    if policy or any(is_under(key, "env") for key in values):
        default = "task=control"
    else:
        default = "data=file" if {"data.path", "data.test_path"} & set(values) else "experiment=quickstart"
    # argparse wants all overrides side by side.
    first = next((i for i, a in enumerate(arguments) if "=" in a and not a.startswith("-")), 0)
    return [*arguments[:first], default, *arguments[first:]]
