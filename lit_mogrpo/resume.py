"""What `resume` asks for: which checkpoint, into which folder, and whether the config still fits."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from lit_mogrpo.errors import require
from lit_mogrpo.run_folder import CHECKPOINT, CONFIG, MODEL, folder_for
from lit_mogrpo.run_records import is_control, leaves

LIMITS = ("trainer.max_steps", "trainer.max_epochs", "trainer.max_time")
MAY_CHANGE = (
    *("output_dir", "resume", "strategy.*", "trainer.*", "checkpoint.*", "scoring.*", "lora.merge"),
    *("monitor.*", "logger", "logger.*", "model.micro_batch_tokens", "model.gradient_checkpointing"),
    "model.cuda_paths",
    # The checkpoint knows its prompts, and how many make a step.
    *("data.path", "data.cache_dir", "data.test_size", "data.batch_size", "data.encoding"),
    *(f"rewards.*.{key}" for key in ("device", "batch_tokens", "cache_dir", "base_url", "api_key_env")),
    *(f"rewards.*.{key}" for key in ("concurrency", "timeout", "max_retries")),
)


@dataclass
class Start:
    """Where a run starts from, and where it writes."""

    folder: Path
    source: Path | None = None
    """The run folder that it continues, which may be `folder`."""
    checkpoint: Path | None = None
    state: dict[str, Any] = field(default_factory=dict)
    """The checkpoint's contents, less the tensors."""
    config: dict[str, Any] = field(default_factory=dict)
    """Of the run that it continues."""

    @property
    def step(self) -> int:
        return self.state.get("global_step", 0)

    @property
    def in_place(self) -> bool:
        return self.source is not None and self.source.resolve() == self.folder.resolve()


def find_start(resume: Any, output_dir: Any) -> Start:
    if resume is None:
        return Start(folder_for(output_dir))
    if resume == "auto":
        require(
            output_dir is not None, "resume=auto continues the run in output_dir, if there is one: set it."
        )
        folder = folder_for(output_dir)
        if not (folder / CONFIG).is_file():
            return Start(folder)
        if not (folder / CHECKPOINT).is_file():
            require(not (folder / MODEL).exists(), f"{folder} has a model, but no checkpoint to resume from.")
            return Start(folder, folder, config=_load((folder / CONFIG).read_text("utf-8")))
        resume = folder

    path = Path(str(resume)).expanduser()
    checkpoint = next((p for p in (path / CHECKPOINT, path / Path(CHECKPOINT).name) if p.is_file()), path)
    require(
        checkpoint.is_file() or not (path / CONFIG).is_file(),
        f"The run in {path} has no checkpoint: it ended too early, or had checkpoint.every_n_steps=null.",
    )
    require(
        checkpoint.is_file(),
        f"resume={resume} is not a checkpoint, nor a run folder. resume=auto takes the run in output_dir.",
    )
    from lit_mogrpo.checkpoint_io import WholeCheckpointIO

    state = WholeCheckpointIO().load_checkpoint(checkpoint)
    home = checkpoint.absolute().parent.parent
    source = (
        home if checkpoint.absolute().parent.name == "checkpoints" and (home / CONFIG).is_file() else None
    )
    config = state.get("config") or (source and (source / CONFIG).read_text("utf-8"))
    require(config, f"{checkpoint} was not written by mogrpo-train, or is apart from its {CONFIG}.")
    # Going on from any other checkpoint in place would overwrite the run's later steps.
    latest = source is not None and checkpoint.name == Path(CHECKPOINT).name
    folder = home if latest and output_dir is None else folder_for(output_dir)
    state = {key: value for key, value in state.items() if key not in ("state_dict", "optimizer_states")}
    start = Start(folder, source, checkpoint, state, _load(str(config)))
    require(latest or not start.in_place, f"{checkpoint} is not the run's last: set another output_dir.")
    return start


def adopt(cfg: DictConfig, start: Start, overridden: Collection[str]) -> DictConfig:
    """The config of the run that is continued, with the keys of `cfg` that the command line set."""
    own = cast(dict[str, Any], OmegaConf.to_container(cfg))
    # A language run's config may lack sections that are younger than it.
    defaults = {} if is_control(start.config) else own
    adopted = OmegaConf.create(defaults | start.config | {key: own[key] for key in ("output_dir", "resume")})
    if set(LIMITS) & set(overridden):
        # The run ends at the first limit reached, so an old one would defeat the new.
        for key in LIMITS:
            OmegaConf.update(adopted, key, None)
    return with_keys_of(adopted, cfg, overridden)


def with_keys_of(stored: DictConfig, cfg: DictConfig, keys: Collection[str]) -> DictConfig:
    for key in keys:
        OmegaConf.update(stored, key, OmegaConf.select(cfg, key), merge=False)
    return stored


def check_compatible(cfg: DictConfig, start: Start) -> None:
    """Refuse a config that would make the run another one."""
    if not start.config:
        return
    own = cast(dict[str, Any], OmegaConf.to_container(cfg))
    was, now = (dict(leaves(c | {"rewards": c.get("rewards") or {}})) for c in (start.config, own))
    for values, config in ((was, start.config), (now, own)):
        values["rewards"] = list(config.get("rewards") or ())
        # A file of the user's code may have moved.
        values |= {
            k: re.sub(r"^.*[/\\](?=[^/\\]+\.py:\w+$)", "", v) for k, v in values.items() if type(v) is str
        }
    keys = [key for key in was | now if not any(fnmatchcase(key, pattern) for pattern in MAY_CHANGE)]
    differences = [
        f"{key} was {was.get(key)} and is {now.get(key)}" for key in keys if was.get(key) != now.get(key)
    ]
    listed = "; ".join(differences)
    require(
        not differences,
        f"Cannot resume {start.source or start.checkpoint} with other settings: {listed:.600}.",
    )


def _load(config: str) -> dict[str, Any]:
    loaded = cast(dict[str, Any], OmegaConf.to_container(OmegaConf.create(config)))
    # A stored config without this section is older than Flesch's language check, too.
    for reward in (loaded.get("rewards") or {}).values() if "strategy" not in loaded else ():
        if isinstance(reward, dict) and reward.get("_target_") == "lit_mogrpo.rewards.Flesch":
            reward["check_language"] = False
    return loaded
