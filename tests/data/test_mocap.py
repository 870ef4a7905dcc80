import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from memmods.data import cmu, cmu_skeleton, download_cmu, read_amc, read_asf

ASF = """:units
 angle deg
:root
 order TX TY TZ RX RY RZ
 axis XYZ
 position 0 0 0
 orientation 0 0 0
:bonedata
 begin
  name hand
  direction 1 0 0
  length 1
  axis 0 0 90 XYZ
  dof rx
 end
 begin
  name arm
  direction 1 0 0
  length 2
  axis 0 0 0 XYZ
  dof rz
 end
:hierarchy
 begin
  arm hand
  root arm
 end
"""
AMC = ":DEGREES\n1\nroot 5 0 0 0 0 0\narm 90\nhand 0\n2\nhand 90\narm 0\nroot 0 0 1 0 0 0\n"
POSITIONS = [[[5, 0, 0], [5, 3, 0], [5, 2, 0]], [[0, 0, 1], [2, 0, 0], [2, 0, 1]]]


def read(folder, asf=ASF, amc=AMC, encoding="utf-8"):
    (folder / "a.asf").write_bytes(asf.encode(encoding))
    (folder / "a.amc").write_bytes(amc.encode(encoding))
    return read_amc(folder / "a.amc", read_asf(folder / "a.asf"))


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"encoding": "utf-16"},
        {"amc": AMC.replace("\n", " \r\n\r\n").replace(" ", "\t"), "encoding": "utf-8-sig"},
        {"amc": AMC.replace("DEGREES", "RADIANS").replace("90", str(np.pi / 2))},
        {"asf": ASF.replace("deg", "RAD").replace("90", str(np.pi / 2))},
    ],
)
def test_an_arm_worked_out_on_paper(tmp_path, change):
    np.testing.assert_allclose(read(tmp_path, **change), POSITIONS, atol=1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"amc": AMC.replace("arm 0\n", "")}, "line 6: .*arm in frame 2, got 0"),
        ({"amc": AMC.replace("hand 0", "arm 0")}, "line 2: .*hand in frame 1, got 0"),
        ({"amc": AMC[:-5]}, "line 9: expected 6 numbers for root"),
        ({"amc": AMC.replace("arm 0", "arm nan")}, "line 8: .*'nan'"),
        ({"amc": AMC.replace("arm 0", "leg 0")}, "line 8: .*'leg'"),
        ({"amc": AMC.replace("\n2\n", "\n3\n")}, "line 6: expected frame 2, got 3"),
        ({"amc": ""}, "numbered frames"),
        ({"asf": AMC}, "defines 'root'"),
        ({"asf": ASF.replace("  root arm\n", "")}, "one parent"),
        ({"asf": ASF.replace("root arm", "hand arm")}, "loop"),
        ({"asf": ASF.replace("dof rz", "dof l")}, "degrees of freedom"),
        ({"asf": ASF.replace("length 2", "length two")}, "'two'"),
    ],
)
def test_broken_files_name_the_cause(tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, **change)


@pytest.mark.parametrize(
    ("subject", "trials", "windows"), [(35, [12, 4, 7], 27), (118, [14, 7, 9], 55)]
)
def test_cmu_matches_the_public_code_and_the_papers(shared, subject, trials, windows):
    fixture = np.load(shared / "fixtures/cmu_joint_positions.npz")
    skeleton = cmu_skeleton(shared / "data/cmu", subject)
    assert list(skeleton.joints) == list(fixture[f"joints_{subject}"])
    np.testing.assert_array_equal(skeleton.bones, fixture[f"bones_{subject}"])

    splits = cmu(shared / "data/cmu", subject)
    assert [len(split) for split in splits] == trials
    assert len(splits.test.windows(100)) == windows
    trial = splits.train.x[0, splits.train.mask[0, :, 0]]
    previous = trial[..., :3] - trial[..., 3:]
    np.testing.assert_allclose(
        previous[::20], fixture[f"positions_{subject}_01_every20"], atol=1e-5
    )


def literal_pose(asf, amc, skeleton):
    """The last frame, by Acclaim's rule written out with one matrix for each axis."""

    def turn(angles):
        (a, b, c), (d, e, f) = np.cos(np.radians(angles)), np.sin(np.radians(angles))
        x = np.array([[1, 0, 0], [0, a, -d], [0, d, a]])
        y = np.array([[b, 0, e], [0, 1, 0], [-e, 0, b]])
        return np.array([[c, -f, 0], [f, c, 0], [0, 0, 1]]) @ y @ x

    def fields(text):
        return {words[0]: words[1:] for words in map(str.split, text.splitlines()) if words}

    frame = fields(amc.read_text("latin-1"))
    bones = [None, *map(fields, asf.read_text("latin-1").split("begin")[1:-1])]
    root = np.array(frame["root"], float)
    turns, ends = {0: turn(root[3:])}, {0: root[:3]}
    for parent, child in skeleton.bones:
        bone = bones[child]
        moved = dict(zip(bone.get("dof", []), frame.get(bone["name"][0], []), strict=True))
        axes = turn(np.array(bone["axis"][:3], float))
        motion = turn([float(moved.get(name, 0)) for name in ("rx", "ry", "rz")])
        turns[child] = turns[parent] @ axes @ motion @ axes.T
        rest = float(bone["length"][0]) * np.array(bone["direction"], float)
        ends[child] = ends[parent] + turns[child] @ rest
    return [ends[joint] for joint in range(len(bones))]


@pytest.mark.parametrize("sample", ["cmu_02", "cmu_124", "endorphin", "hdm05_bd"])
def test_format_samples(shared, sample):
    amc, asf = sorted((shared / "data/format_samples" / sample).iterdir(), key=lambda p: p.suffix)
    skeleton = read_asf(asf)
    positions = read_amc(amc, skeleton)
    assert len(positions) == 60
    np.testing.assert_allclose(positions[-1], literal_pose(asf, amc, skeleton), atol=1e-9)


def test_missing_files_and_subjects(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"35\.asf.*download_cmu\(35\)"):
        cmu(tmp_path, 35)
    with pytest.raises(ValueError, match="35 or 118, got 2"):
        cmu(tmp_path, 2)


@pytest.fixture
def mirror(shared, tmp_path, monkeypatch):
    """A local server's address, its copy of subject 35, and the paths that it was asked for."""
    folder, asked = shutil.copytree(shared / "data/cmu/35", tmp_path / "server/35"), []
    folder.chmod(0o755)

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}", folder, asked
        server.shutdown()


def test_download_fetches_only_what_the_cache_lacks(mirror, tmp_path):
    url, served, asked = mirror
    cache = download_cmu(35, tmp_path / "cache", url)
    assert len(asked) == 24
    (cache / "35/35_02.amc").write_text("cut short")
    download_cmu(35, cache, url)
    assert asked[24:] == ["/35/35_02.amc"]
    for file in served.iterdir():
        assert (cache / "35" / file.name).read_bytes() == file.read_bytes()


def test_download_keeps_nothing_missing_or_altered(mirror, tmp_path):
    url, served, _ = mirror
    (served / "35.asf").unlink()
    with pytest.raises(OSError, match=r"could not download 35/35\.asf.*404"):
        download_cmu(35, tmp_path / "cache", url)
    (served / "35.asf").write_text("<html>Please sign in</html>")
    with pytest.raises(ValueError, match="SHA256"):
        download_cmu(35, tmp_path / "cache", url)
    assert not list((tmp_path / "cache/35").iterdir())
