import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils import prune
from torch.testing import assert_close

from memmods import DNRI, MemDNRI, data, evaluate, load, save
from memmods.graph import RelativeFrame
from memmods.models import JointLSTM
from tests.models.kinds import KINDS, SMALL, stirred, walks

ALL = KINDS | {
    "joint lstm": lambda: JointLSTM(4, 3, hidden_size=8),
    "identities": lambda: DNRI(4, identities=3, **SMALL),
    "given frame": lambda: MemDNRI(4, frame=RelativeFrame(4, True, ("translation",), horizon=25)),
    "given stride": lambda: DNRI(4, frame=RelativeFrame(4, False, stride=2, horizon=25), **SMALL),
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


def test_a_failed_save_leaves_the_old_file(tmp_path):
    resource = pytest.importorskip("resource")
    path, model = tmp_path / "model.pt", KINDS["dnri"]()
    save(model, path)
    before = path.read_bytes()

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))  # as a full disk
    try:
        with pytest.raises(OSError):
            save(model, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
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


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.pt"
    save(KINDS["memdnri"](), path)
    return path, path.read_bytes(), load(path)


def test_no_file_with_a_zeroed_block_loads(saved):
    path, whole, _ = saved
    for start in range(0, len(whole), 4096):
        if not any(block := whole[start : start + 4096]):  # weights that are zero anyway
            continue
        path.write_bytes(whole[:start] + bytes(len(block)) + whole[start + 4096 :])
        with pytest.raises(ValueError, match="damaged"):
            load(path)


@settings(max_examples=150)
@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7), directory=st.booleans())
def test_a_flipped_bit_is_refused_unless_it_changes_nothing(saved, place, bit, directory):
    path, whole, model = saved
    start = whole.index(b"PK\x01\x02") if directory else 0
    damaged = bytearray(whole)
    damaged[start + int(place * (len(whole) - start))] ^= 1 << bit
    path.write_bytes(damaged)
    try:
        loaded = load(path)
    except ValueError as error:
        assert "damaged" in str(error)
    else:
        assert loaded.keywords() == model.keywords()
        assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_file_has_checksums_whatever_torch_is_set_to(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        save(KINDS["dnri"](), tmp_path / "model.pt")
        assert not torch.serialization.get_crc32_options()
    finally:
        torch.serialization.set_crc32_options(True)
    assert type(load(tmp_path / "model.pt")) is DNRI


def test_a_model_that_load_could_not_rebuild_is_not_saved(tmp_path):
    model = KINDS["dnri"]()
    prune.l1_unstructured(model.decoder.embed[0], "weight", 0.5)
    with pytest.raises(ValueError, match="merge any adapter or pruning"):
        save(model, tmp_path / "model.pt")
    prune.remove(model.decoder.embed[0], "weight")
    save(model, tmp_path / "model.pt")


def test_what_the_package_returns_opens_with_torch_load(tmp_path):
    model, scenes = KINDS["memdnri"](), data.particles().test[:2]
    layer, x = model.source.recurrence, torch.randn(1, 2, 6)
    results = (
        layer(x)[1],
        layer.trace(x),
        model.forecast(scenes.x, 2),
        evaluate(model, scenes, 3, 2),
    )
    torch.save([results, scenes], tmp_path / "results.pt")
    loaded, loaded_scenes = torch.load(tmp_path / "results.pt")
    assert [type(part) for part in loaded] == [type(part) for part in results]
    assert_close((loaded, loaded_scenes.x), (results, scenes.x))
    assert loaded_scenes.layout == scenes.layout
