import pytest

from memmods.data import read_tracks

CLEAN = "time,id,x,y\n999,José,1200.5,-2\n1000,José,1201.75,-2.25\n"
GERMAN = "time;id;x;y\n999;José;1.200,5;-2\n1.000;José;1.201,75;-2,250\n"


def read(folder, text, saved_as="utf-8", **options):
    (folder / "tracks.csv").write_bytes(text.encode(saved_as))
    return read_tracks(folder / "tracks.csv", **options)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN, {}),
        (CLEAN, {"saved_as": "utf-8-sig"}),
        (CLEAN, {"saved_as": "cp1252"}),
        (CLEAN, {"saved_as": "mac_roman", "encoding": "mac_roman"}),
        (CLEAN.replace(",", "\t").replace("\n", "\r\n"), {"saved_as": "utf-16"}),
        (CLEAN.replace("\n", "\r"), {}),
        (CLEAN.replace(",", "   "), {}),
        (CLEAN.replace(",", " , "), {}),
        (CLEAN.replace("\n", ",\n,,,,\n\n"), {}),
        (CLEAN.replace("-", "\u2212"), {}),
        (CLEAN.replace("1200.5", '"1,200.5"'), {}),
        ("Trial 4, day 2\n\n" + CLEAN, {}),
        (CLEAN.replace("time,id,x,y", "# Time (s),Track ID,X [m],Y [m]"), {}),
        (CLEAN + "1001,José,n/a,\n", {}),
        (GERMAN, {}),
        (GERMAN.replace(".", "\u202f"), {}),
        (GERMAN.replace(";", "\t").split("\n", 1)[1], {"names": ["t", "id", "x", "y"]}),
    ],
)
def test_files_as_people_save_them(tmp_path, text, options):
    tracks = read(tmp_path, text, **options)
    assert tracks.ids == [["José"]]
    assert tracks.x[0].tolist() == [[[0, 0, 0, 0]], [[1201.75, -2.25, 1.25, -0.25]]]


@pytest.mark.parametrize("ids", [["007", "7", "7.0"], ["NA", "None", "nan"], ["TRUE", "true"]])
def test_text_stays_text(tmp_path, ids):
    rows = "".join(f"01,{t},{id},0\n" for id in ids for t in (0, 1))
    tracks = read(tmp_path, "scene,t,id,x\n" + rows)
    written = tracks.to_table(tracks.x[:, :1]).to_csv(index=False).split()
    assert written == ["scene,t,id,x", *(f"01,2,{id},0.0" for id in ids)]


def test_an_ambiguous_number_needs_the_decimal_mark(tmp_path):
    text = "t;id;x\n0;a;1,250\n1;a;1,500\n"
    with pytest.raises(ValueError, match=r"line 2: .*'1,250'.*decimal="):
        read(tmp_path, text)
    assert read(tmp_path, text, decimal=",").x[0, 1, 0, 0] == 1.5
    assert read(tmp_path, text, decimal=".").x[0, 1, 0, 0] == 1500


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN + "\n999,José,0,0\n", r"tracks\.csv: line 7: .*duplicate of line 4"),
        (CLEAN.replace("-2.25", "#DIV/0!"), "line 3: .*'y', got '#DIV/0!'"),
        (CLEAN.replace("1200.5", "1200,5"), "line 2: expected 4 cells, got 5"),
        (CLEAN.replace(".", ","), "line 2: expected 4 cells, got 5"),
        (CLEAN.replace("1000,", '1000,"'), "line 3: .*closing quote"),
        (CLEAN.replace("1200.5", '"1,200"'), "line 2: .*decimal="),
        ("A long, wordy title\n" + CLEAN.replace("id", "who"), "'who'.*id="),
        (CLEAN.split("\n", 1)[1], "names="),
        ("", "column for time"),
    ],
)
def test_bad_files_name_the_line(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)
