"""Files that a release wrote still open, and give what they gave then."""

import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import memmods

FOLDER = Path(__file__).parent / "fixtures" / "format1"
EXPECTED = torch.load(FOLDER / "expected.pt", weights_only=True)
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def test_every_model_file_has_recorded_outputs():
    assert {path.stem for path in FOLDER.glob("*.pt")} == {"expected", *EXPECTED["models"]}


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_a_model_gives_its_recorded_outputs(name):
    model, x = memmods.load(FOLDER / f"{name}.pt"), EXPECTED["x"]
    outputs = {"trajectory": model.forecast(x, 7).trajectory, "relations": model.relations(x)}
    assert_close(outputs, EXPECTED["models"][name], **CLOSE)


@pytest.mark.parametrize("name", EXPECTED["layers"])
@pytest.mark.parametrize("kernels", ["0", "1"])
def test_a_layer_gives_its_recorded_state_and_output(name, kernels, monkeypatch):
    monkeypatch.setenv("MEMMODS_KERNELS", kernels)
    saved, x = EXPECTED["layers"][name], EXPECTED["x"]
    layer = getattr(memmods, saved["class"])(**{"addressing": "allocating", **saved["keywords"]})
    layer.load_state_dict(saved["weights"])
    state = layer(x[:, :5])[1]
    assert_close({part: getattr(state, part) for part in saved["state"]}, saved["state"], **CLOSE)
    output, _ = layer(x[:, 5:], memmods.MemoryState(**saved["state"]))
    assert_close(output, saved["output"], **CLOSE)


@pytest.mark.parametrize("strict", [True, False])
def test_weights_of_the_former_default_name_the_keyword_that_loads_them(strict):
    defaults = [s for s in EXPECTED["layers"].values() if "addressing" not in s["keywords"]]
    assert defaults
    for saved in defaults:
        layer = getattr(memmods, saved["class"])(**saved["keywords"])
        with pytest.raises(RuntimeError, match='addressing="allocating"'):
            layer.load_state_dict(saved["weights"], strict=strict)


@pytest.mark.parametrize("name", ["memdnri", "memdnri-paper"])
def test_a_run_resumes_to_the_weights_of_the_unbroken_run(name, tmp_path, monkeypatch):
    monkeypatch.setattr("memmods.training.windows.FEW_WINDOWS", 0)  # the windows that chose them
    folder = shutil.copytree(FOLDER / f"run-{name}", tmp_path / "run")
    first_losses = torch.load(folder / "checkpoint.pt")["history"]["train"]
    unbroken = memmods.load(FOLDER / f"{name}.pt")
    model = memmods.MemDNRI(**unbroken.keywords())
    scenes = EXPECTED["train"], EXPECTED["valid"]
    history = memmods.fit(model, *scenes, steps=12, folder=folder, progress=False)
    assert len(history.train) == 12 and history.train[:6] == first_losses
    assert_close(dict(model.named_parameters()), dict(unbroken.named_parameters()), **CLOSE)
