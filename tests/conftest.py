import os

import pytest
import torch

# No test may ask a cloud's instance metadata service for credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    """Every test works on relative names in a folder of its own, with seeded randomness."""
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture
def flag(tmp_path_factory):
    """The file that an injected fault makes when it fires."""
    return tmp_path_factory.mktemp("flag") / "fired"
