"""The text of a table's file, or a message that says what else it is."""

from pathlib import Path

from pandas.io.common import get_handle

from memmods.data.files import decode

MOST_BYTES = 10**9

_ARRAY = (
    "pass memmods.data.Trajectories(positions[None]), for positions of shape (time, ids, "
    "coordinates) with NaN for the absent"
)
_LOAD = "load it with pandas.{}, and pass the DataFrame"
_OTHERS = {
    b"\x93NUMPY": ("a NumPy array", f"load it with numpy.load, and {_ARRAY}"),
    b"PK\x03\x04": ("a workbook or an archive", _LOAD.format("read_excel") + "; or unpack it"),
    b"\xd0\xcf\x11\xe0": ("a workbook", _LOAD.format("read_excel")),
    b"PAR1": ("a Parquet file", _LOAD.format("read_parquet")),
    b"\x89HDF": ("an HDF5 file", _LOAD.format("read_hdf")),
    b"\x1f\x8b": ("gzip data", "end its name with .gz"),
    b'{"': ("JSON", _LOAD.format("read_json and json_normalize")),
    b"{\n": ("JSON", _LOAD.format("read_json and json_normalize")),
    b"[{": ("JSON", _LOAD.format("read_json and json_normalize")),
    b"[\n": ("JSON", _LOAD.format("read_json and json_normalize")),
    b"<?xml": ("XML", _LOAD.format("read_xml")),
}


def table_text(source: object, encoding: str | None) -> str:
    """Unpacked, if the file's name ends as a compressed one does."""
    if not isinstance(source, str | Path):
        raise TypeError(
            f"expected a file's path or a DataFrame, got {type(source).__name__}; for an array, "
            + _ARRAY
        )
    path = Path(source).expanduser().absolute()
    if path.is_dir():
        raise ValueError(
            "expected one table, got a folder; for a file per id, pass pandas.concat("
            "pandas.read_csv(file).assign(id=file.stem) for file in folder.iterdir())"
        )
    data = b""
    if (size := path.stat().st_size) <= MOST_BYTES:
        try:
            with get_handle(path, "rb", compression="infer", is_text=False) as file:
                size = len(data := file.handle.read(MOST_BYTES + 1))
        except Exception as error:  # each kind of archive has its own errors
            raise ValueError(f"expected a file that can be read, got: {error}") from error
    if size > MOST_BYTES:
        raise ValueError(
            f"expected at most {MOST_BYTES:,} bytes of text, got more; load the columns that you "
            "need with pandas.read_csv(usecols=...), and pass the DataFrame"
        )
    for start, (kind, fix) in _OTHERS.items():
        if data.startswith(start):
            raise ValueError(f"expected delimited text, got {kind}; {fix}")
    text = decode(data, encoding)
    if text[:1000].rstrip("\0").count("\0") > 10:
        raise ValueError("expected text, got binary data; name its encoding=, or save it as CSV")
    return text
