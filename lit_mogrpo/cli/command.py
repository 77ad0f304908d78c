"""Running a Hydra command."""

import gc
import io
import os
import sys
from collections.abc import Callable

import hydra
from omegaconf import DictConfig

from lit_mogrpo.cli.arguments import for_hydra
from lit_mogrpo.cli.help import help_text
from lit_mogrpo.cli.messages import FULL_ERROR, short_errors
from lit_mogrpo.cli.mistakes import explained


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
        with short_errors(), explained():
            action(cfg)
        # A multirun's next job needs the memory of this one's models, which are in reference cycles.
        gc.collect()

    command = hydra.main(version_base="1.3", config_path="pkg://lit_mogrpo_conf", config_name=config_name)(
        job
    )
    with short_errors(), explained():
        sys.argv[1:] = for_hydra(sys.argv[1:], evaluates=config_name == "eval")
        # Only so does Hydra raise what goes wrong in composing, and leave the wording to us.
        os.environ[FULL_ERROR] = "1"
        try:
            command()
        finally:
            os.environ[FULL_ERROR] = asked
