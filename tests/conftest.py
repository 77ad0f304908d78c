import gc
import json
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from servers import ChatHandler, prefers_longer, serve
from tiny import ROWS, save_model
from tiny_rewards import save_reward_models

from lit_mogrpo import train

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    # Each command ends with a collection, which would otherwise go through all that the libraries hold.
    gc.freeze()


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """The folder of a tiny Llama."""
    return save_model(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def real_data():
    if "LIT_MOGRPO_TEST_DATA" not in os.environ:
        pytest.skip("LIT_MOGRPO_TEST_DATA is not set")
    return Path(os.environ["LIT_MOGRPO_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    """By name, the folders of tiny reward models."""
    return save_reward_models(tmp_path_factory.mktemp("rewards"))


@pytest.fixture
def chat(monkeypatch, tmp_path):
    """A mock of the OpenAI chat API, which judges use by default. Set its `reply`."""
    with serve(ChatHandler) as server:
        server.reply = prefers_longer
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.delenv("OPENAI_API_KEY", raising=False)
        monkeypatch.setattr("lit_mogrpo.rewards.chat_client.default_cache", lambda: tmp_path / "cache")
        yield server


@pytest.fixture
def command(llama, tmp_path, monkeypatch):
    """Runs the command in an empty folder, on a tiny model and a file of prompts."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("rows.json").write_text(json.dumps(ROWS))
    Path("bare.csv").write_text("prompt\na\nb\n")
    Path("long.csv").write_text("prompt,reference\na,a\nb,b\n" + "c" * 300 + ",c\n")
    base = [f"model.name={llama}", "data=file", "data.path=rows.json", "rollout.max_new_tokens=8"]

    def run(*overrides):
        monkeypatch.setattr(sys, "argv", ["mogrpo-train", *base, "trainer.max_steps=3", *overrides])
        train.main()

    return run
