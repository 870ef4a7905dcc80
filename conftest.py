import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=15, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)

# PyTorch lists its factory functions once, at the first use of a default device. If that were in
# `from_pretrained`, which replaces one for a while, later tests would find it ignoring the device.
with torch.device("meta"):
    torch.empty(0)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and fixtures beside the checkout."""
    folder = Path(__file__).resolve().parent.parent / "shared"
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("needs the data and fixtures in ../shared")
    return folder
