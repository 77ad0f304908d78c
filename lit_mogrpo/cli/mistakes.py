"""Saying what to change, where a command line or a config is wrong."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from lit_mogrpo.cli.help import choices
from lit_mogrpo.errors import InputError, require
from lit_mogrpo.run_records import leaves
from lit_mogrpo.wording import nearest

_FROM_TRL = {
    "learning_rate": "optimizer.lr",
    "num_generations": "rollout.group_size",
    "max_completion_length": "rollout.max_new_tokens",
    "per_device_train_batch_size": "data.batch_size",
    "num_train_epochs": "trainer.max_epochs",
    "model_name_or_path": "model.name",
    "reward_funcs": "rewards",
    "reward_weights": "spec.weights",
    "report_to": "logger",
}
_YOUR_OWN = {
    "model": " For any other, set model.name.",
    "data": " For your own, set data=file data.path=FILE or data=hub data.path=ID.",
    "rewards": " Add your own with +rewards.NAME=FILE.py:FUNCTION.",
}
_OPEN_SECTIONS = (
    "trainer.",
    "rewards.",
    "data.columns.",
    "logger.",
    "env.kwargs.",
    "spec.",
    "judge.parameters.",
)
"""Those that take keys which the config does not list."""


def check_arguments(arguments: list[str]) -> None:
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        require(
            "api_key=" not in argument,
            "A key on the command line would be recorded. Put it in OPENAI_API_KEY.",
        )
        if flag := re.match(r"--(\w+[_.][\w.]+)", argument):
            raise InputError(f"Settings have no dashes: write {_FROM_TRL.get(flag[1], flag[1])}=VALUE.")
        if halves := re.fullmatch(r"([\w.+]+)=(\w+:[\w.-]+) \1=(\w+:[\w.-]+)", f"{argument} {following}"):
            whole = f"{halves[1]}={{{halves[2]},{halves[3]}}}"
            raise InputError(f"The shell has split a mapping. Quote the whole argument, as in '{whole}'.")


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise InputError(_explanation(error)) from error


def _explanation(error: Any) -> str:
    if isinstance(error, MissingConfigException):
        group, _, name = str(error.missing_cfg_file).partition("/")
        if known := error.options or choices(group):
            listed = f"It has: {', '.join(known)}.{_YOUR_OWN.get(group, '')}"
            return f"{group} has no {name!r}.{nearest(name, known)} {listed}"
    if isinstance(error, OverrideParseException) and "=" not in error.override:
        return f"Settings are KEY=VALUE, and {error.override!r} is not. Quote a value that has spaces."
    if isinstance(error, OverrideParseException):
        return (
            f"Cannot make sense of {error.override!r}. Inside [], {{}} or a sweep, text needs "
            "quotes of its own unless it is plain words."
        )
    cause = error.__cause__
    if str(error).startswith("Could not override") and isinstance(
        getattr(cause, "parent_node", 0), DictConfig
    ):
        return _unknown_key(cause)
    if isinstance(error, OmegaConfBaseException) and error.full_key:
        return f"{error.full_key}: {str(error).splitlines()[0]}"
    return "\n".join(filter(None, str(error).partition("\nConfig search path")[0].splitlines()))


def _unknown_key(error: Any) -> str:
    key, section = str(error.key), str(error.full_key).removesuffix(str(error.key))
    if f"{error.full_key}.".startswith("logger.") and key in ("logger", *choices("logger")):
        return "Choose the logger before setting its keys, as in logger=wandb logger.wandb.project=NAME."
    known: Any = OmegaConf.to_container(error.parent_node)
    known.pop("hydra", None)
    whole = {name.rpartition(".")[2]: name for name, _ in leaves(known)} | {name: name for name in known}
    meant = nearest(
        key, {short: section + name for short, name in whole.items()} | ({} if section else _FROM_TRL)
    )
    has = ", ".join(str(name) for name in known if name != "_target_")
    plus = " A key that is to be added takes a plus: +KEY=VALUE." * section.startswith(_OPEN_SECTIONS)
    return f"Unknown setting: {error.full_key}.{meant} {section[:-1] or 'The config'} has: {has}.{plus}"
