"""Running a Hydra command, with errors that say what to change and have no stack trace."""

import gc
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import hydra
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from lit_mogrpo.cli.arguments import for_hydra
from lit_mogrpo.cli.help import choices, help_text
from lit_mogrpo.cli.messages import FULL_ERROR, short_errors
from lit_mogrpo.errors import InputError
from lit_mogrpo.run_records import leaves
from lit_mogrpo.wording import nearest


def run_command(config_name: str, action: Callable[[DictConfig], object]) -> None:
    """Compose the config from the command line, and act on it."""
    if {"-h", "--help"} & set(sys.argv[1:]):
        print(help_text(config_name))
        return
    # Reports quote completions, which the terminal's encoding may not cover.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    asked = os.environ.get(FULL_ERROR, "0")

    def job(cfg: DictConfig) -> None:
        os.environ[FULL_ERROR] = asked
        with short_errors(), _explained():
            action(cfg)
        # A multirun's next job needs the memory of this one's models, which are in reference cycles.
        gc.collect()

    with short_errors(), _explained():
        sys.argv[1:] = for_hydra(sys.argv[1:])
        # Only so does Hydra raise what goes wrong in composing, and leave the wording to us.
        os.environ[FULL_ERROR] = "1"
        try:
            hydra.main(version_base="1.3", config_path="pkg://lit_mogrpo_conf", config_name=config_name)(
                job
            )()
        finally:
            os.environ[FULL_ERROR] = asked


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise InputError(_explanation(error)) from error


def _explanation(error: Any) -> str:
    if isinstance(error, MissingConfigException):
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if known := error.options or choices(group):
            own = " Your own is FILE.py:FUNCTION." * (group == "rewards")
            return f"{group} has no {name!r}.{nearest(name, known)} It has: {', '.join(known)}.{own}"
    if isinstance(error, OverrideParseException):
        return (
            f"Cannot read {error.override!r}. Settings are KEY=VALUE. Text inside [] or {{}} needs quotes "
            "unless it is plain words."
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
    known: Any = OmegaConf.to_container(error.parent_node)
    known.pop("hydra", None)
    whole = {name.rpartition(".")[2]: name for name, _ in leaves(known)} | {name: name for name in known}
    meant = nearest(key, {short: section + name for short, name in whole.items()})
    has = ", ".join(str(name) for name in known if name != "_target_")
    return (
        f"Unknown setting: {error.full_key}.{meant} {section[:-1] or 'The config'} has: {has}. "
        "A key that is to be added takes a plus: +KEY=VALUE."
    )
