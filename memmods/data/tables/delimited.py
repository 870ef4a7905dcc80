"""Delimited text as a DataFrame whose index is the line number."""

import csv
import io
from collections.abc import Sequence

import pandas as pd

from memmods.data.tables.cells import decimal_mark
from memmods.data.tables.columns import Columns
from memmods.data.tables.wide import Wide, find_wide

_DELIMITERS = "\t;|, "
_TITLE_LINES, _SAMPLED_LINES = 50, 200


def read_delimited(
    text: str, request: Columns, names: Sequence[str] | None, decimal: str | None
) -> tuple[pd.DataFrame, Columns | Wide, str | None]:
    """The requested columns, where they are, and the decimal mark if anything settles it.

    Keys stay text, and features are text unless all are plain numbers.
    """
    lines = text.split("\n", _TITLE_LINES)
    head = {
        mark: [_cells(line.lstrip("#"), mark) for line in lines[:_TITLE_LINES]]
        for mark in _DELIMITERS
    }
    if names is not None:
        width = len(names)
        delimiter = min(head, key=lambda mark: abs(len(next(filter(any, head[mark]), [])) - width))
        head = {delimiter: [list(names)]}
    skipped, delimiter, header, layout = find_header(head, request)
    skipped *= names is None
    keys, features = (
        [header.index(str(n)) for n in part] for part in (layout.texts, layout.numbers)
    )
    # Empty lines stand in for the header, so that the index counts the file's lines. Line 0 has a
    # word under each key, or pandas would read the categories 007 and 7 as one number.
    width = len(header)
    words = delimiter.join("key" if place in keys else "0" for place in range(width))
    body = "\n".join([words] + [""] * skipped + lines[skipped:]).encode()

    def read(decimal: str | None, rows: int | None = None, spare: bool = False) -> pd.DataFrame:
        try:
            table = pd.read_csv(
                io.BytesIO(body),
                sep=r"\s+" if delimiter == " " else delimiter,
                names=range(width + spare),
                nrows=rows,
                dtype=dict.fromkeys([*keys, width], "category"),
                decimal=decimal or ".",
                na_values=[""],
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            )
        except pd.errors.ParserError:
            if not spare:  # a column for the empty cell after a trailing delimiter, which is slow
                return read(decimal, rows, spare=True)
            raise _bad_line(body.decode(), delimiter, width) from None
        if spare and table[width].notna().any():
            raise _bad_line(body.decode(), delimiter, width)
        table = table[keys + features].set_axis(layout.texts + layout.numbers, axis=1)
        return table.iloc[skipped + 1 :].rename_axis("line")

    measured = [*layout.numbers, layout.time]
    if decimal is None and delimiter != ",":  # a sample usually spares reading the file twice
        decimal = decimal_mark(read(None, _SAMPLED_LINES)[measured])
    table = read(decimal)
    if decimal is None and (decimal := decimal_mark(table[measured])):
        table = read(decimal)
    return table, layout, decimal


def find_header(
    head: dict[str, list[list[str]]], request: Columns
) -> tuple[int, str, list[str], Columns | Wide]:
    """The lines up to the header's last, its delimiter, its names, and what they mean.

    ``head`` has the first lines as each delimiter splits them. A long table's header comes first.
    """
    lines = sorted(
        (n, order, mark) for order, mark in enumerate(head) for n in range(len(head[mark]))
    )
    failures: dict[tuple[bool, bool, int], ValueError] = {}
    for wide in False, True:
        for number, _, mark in lines:
            cells = head[mark][number]
            try:
                if not wide:
                    return number + 1, mark, cells, request.find(cells)
                if found := find_wide(head[mark], number, request):
                    return found[0], mark, found[1].header, found[1]
            except ValueError as error:  # that of the fullest line is the table's, not a title's
                named = sum(map(bool, cells))
                failures.setdefault((named > 2 and mark != " ", wide, named), error)
    raise ValueError(f"{failures[max(failures)]}. If the file has no header line, pass names=[...]")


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
