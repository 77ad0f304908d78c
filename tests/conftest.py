import os
from pathlib import Path

import pytest
from hypothesis import settings
from tiny import save_model

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """The folder of a tiny Llama."""
    return save_model(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def real_data():
    if "LIT_MOGRPO_TEST_DATA" not in os.environ:
        pytest.skip("LIT_MOGRPO_TEST_DATA is not set")
    return Path(os.environ["LIT_MOGRPO_TEST_DATA"]).resolve()
