import runpy
import sys
from pathlib import Path

import pytest


@pytest.fixture
def run(monkeypatch, tmp_path):
    def run(name, flags):
        monkeypatch.setattr(sys, "argv", [name, *flags.split(), "--out", str(tmp_path / "out")])
        runpy.run_path(str(Path(__file__).parents[2] / "examples" / name), run_name="__main__")
        return tmp_path / "out"

    return run
