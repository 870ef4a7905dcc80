"""Delimited text as a DataFrame whose index is the line number."""

import csv
import io
from collections.abc import Sequence

import pandas as pd

from memmods.data.tables.columns import Columns

_DELIMITERS = "\t;|, "
_TITLE_LINES = 50


def read_delimited(
    text: str, request: Columns, names: Sequence[str] | None, decimal: str | None
) -> tuple[pd.DataFrame, Columns]:
    """The requested columns. Keys stay text, and features are text unless all are plain numbers."""
    lines = text.split("\n", _TITLE_LINES)
    if names is None:
        skipped, delimiter, header = _header(lines[:_TITLE_LINES], request)
    else:
        first = next((line for line in lines if line.strip()), "")
        skipped, header = 0, list(names)
        delimiter = min(_DELIMITERS, key=lambda mark: abs(len(_cells(first, mark)) - len(header)))
    columns = request.find(header)
    keys = [header.index(str(name)) for name in columns.texts]
    features = [header.index(str(name)) for name in columns.numbers]
    # Empty lines stand in for line 0 and the header, so that the index counts the file's lines.
    # A spare column takes the empty cell after a trailing delimiter.
    body = "\n" * (skipped + 1) + "\n".join(lines[skipped:])
    spare = len(header)
    try:
        table = pd.read_csv(
            io.BytesIO(body.encode()),
            sep=r"\s+" if delimiter == " " else delimiter,
            names=range(spare + 1),
            dtype=dict.fromkeys([*keys, spare], object),
            decimal=decimal or ".",
            na_values=[""],
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError:
        raise _bad_line(body, delimiter, spare) from None
    if table[spare].notna().any():
        raise _bad_line(body, delimiter, spare)
    table = table[keys + features].set_axis(columns.texts + columns.numbers, axis=1)
    return table.rename_axis("line"), columns


def _header(lines: list[str], request: Columns) -> tuple[int, str, list[str]]:
    """The number, delimiter and cells of the first line that names the requested columns."""
    failures = []
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            cells = _cells(line.lstrip("#"), delimiter)
            try:
                request.find(cells)
            except ValueError as error:
                failures.append((_likeness(cells, delimiter), str(error)))
            else:
                return number, delimiter, cells
    reason = max(failures, key=lambda failure: failure[0])[1]
    raise ValueError(f"{reason}. If the file has no header line, pass names=[...]")


def _likeness(cells: list[str], delimiter: str) -> tuple[bool, int]:
    """Ranks failed headers, so that the message quotes the table's own and not a title."""
    named = sum(map(bool, cells))
    return named > 2 and delimiter != " ", named


def _cells(line: str, delimiter: str) -> list[str]:
    line = line[: csv.field_size_limit()]
    if delimiter == " ":
        line = line.replace("\t", " ").strip()
    row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in row]


def _bad_line(body: str, delimiter: str, width: int) -> ValueError:
    for number, line in enumerate(body.split("\n")):
        cells = _cells(line, delimiter)
        if any(cells[width:]) or len(cells) > width + 1:
            return ValueError(
                f"line {number}: expected {width} cells, got {len(cells)}; "
                f"put quotes round any value that holds {delimiter!r}"
            )
        if line.count('"') % 2:
            return ValueError(f"line {number}: expected a closing quote, got none; add it")
    return ValueError(f"expected {width} cells on every line, got more; check the quotes")
