import pytest
import torch
from torch.testing import assert_close

from memmods import DNRI, load, save
from memmods.models import JointLSTM
from tests.models.kinds import KINDS, SMALL, stirred, walks

ALL = KINDS | {
    "joint lstm": lambda: JointLSTM(4, 3, hidden_size=8),
    "identities": lambda: DNRI(4, identities=3, **SMALL),
}


@pytest.mark.parametrize("kind", ALL)
def test_a_loaded_model_is_the_saved_one(kind, tmp_path):
    model, x = stirred(ALL[kind]()), walks()
    model.direct = model.decoder.has_outlook
    save(model, tmp_path / "new" / "model.pt")
    loaded = load(tmp_path / "new" / "model.pt")
    assert type(loaded) is type(model)
    assert loaded.calibrated
    assert_close(loaded.forecast(x, 6), model.forecast(x, 6), rtol=0, atol=0)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path, model = tmp_path / "model.pt", KINDS["dnri"]()
    save(model, path)
    before = path.read_bytes()

    def fail(contents, file):
        file.write(b"half")
        raise OSError("disk full")

    monkeypatch.setattr(torch, "save", fail)
    with pytest.raises(OSError, match="disk full"):
        save(model, path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_loading_runs_no_code(tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"memmods": "model", "format": 1, "weights": Touches()}, tmp_path / "model.pt")
    with pytest.raises(ValueError, match="more than tensors"):
        load(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


def test_other_files_are_named(tmp_path):
    path, model = tmp_path / "model.pt", KINDS["dnri"]()
    save(model, path)
    whole = path.read_bytes()
    torch.save(torch.load(path) | {"format": 99}, path)
    with pytest.raises(ValueError, match=r"format 99.*upgrade"):
        load(path)
    torch.save(model.state_dict(), path)
    with pytest.raises(ValueError, match="not a memmods model"):
        load(path)
    for damaged in (whole[:500], whole[:-500], b"", b"time,id,x\n"):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            load(path)
