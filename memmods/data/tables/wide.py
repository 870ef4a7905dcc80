"""Wide tables: a row for each time, and a column for each id and coordinate."""

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from memmods.data.tables.cells import numbers
from memmods.data.tables.columns import Columns, is_id, is_time, plain

Row = Sequence[str]


class Wide(NamedTuple):
    """Where a wide table keeps what."""

    header: list[str]  # a distinct name for each column
    columns: Columns  # those of the long table that it stands for
    places: dict[str, list[str | None]]  # each id's column for each feature, if it has one

    @property
    def time(self) -> Hashable:
        return self.columns.time

    @property
    def texts(self) -> list[Hashable]:
        return [name for name in self.columns.texts if name != self.columns.id]

    @property
    def numbers(self) -> list[Hashable]:
        own = [name for names in self.places.values() for name in names if name]
        return [*own, *(name for name in self.columns.numbers if name in self.columns.context)]

    def to_long(self, table: pd.DataFrame, decimal: str | None) -> pd.DataFrame:
        """Its rows keep their labels, so that an error can name them."""
        table, columns = table.dropna(how="all"), self.columns
        shared = list(dict.fromkeys([*self.texts, *columns.context]))
        long = table[shared].iloc[np.tile(np.arange(len(table)), len(self.places))].copy()
        codes = np.arange(len(self.places)).repeat(len(table))
        long[columns.id] = pd.Categorical.from_codes(codes, list(self.places))
        for feature, names in zip(
            columns.features, zip(*self.places.values(), strict=True), strict=True
        ):
            empty = np.full(len(table), np.nan)
            long[feature] = np.concatenate(
                [numbers(table[n], decimal) if n else empty for n in names]
            )
        return long


def find_wide(rows: Sequence[Row], number: int, request: Columns) -> tuple[int, Wide] | None:
    """The header's length and meaning, if ``rows[number]`` names coordinates of several ids."""
    if request.id is not None or any(map(is_id, rows[number])):
        return None
    position = list(map(str, request.position or "xyz"))
    velocity = list(map(str, request.velocity or ()))
    if request.position is None and request.velocity is None:
        velocity = ["vx", "vy", "vz"]
    features, row = {plain(name): name for name in position + velocity}, rows[number]
    last, header = number, list(row)
    if sum(plain(cell) in features for cell in row) > len({*map(plain, row)} & {*features}):
        filled = [n for n, cells in enumerate(rows) if any(cells)]
        block = _stacked([rows[n] for n in filled], filled.index(number), features, request)
        last, header, pairs = filled[block[0]], block[1], block[2]
    else:
        pairs = _joined(row, features) or _followed_by_blanks(row, position)
    places: dict[str, dict[str, str | None]] = {}
    for place, (id, feature) in pairs.items():
        if feature in places.setdefault(id, {}):
            raise ValueError(f"expected one column for {feature} of {id!r}, got two; rename one")
        header[place] = places[id][feature] = f"{id} {feature}"
    if not any(len(own.keys() & position) >= min(len(position), 2) for own in places.values()):
        return None
    rest = [name for place, name in enumerate(header) if place not in pairs]
    times = [name for name in rest if is_time(name)]
    if request.time is None and len(times) > 1:  # with one row for each, a frame is as good
        request = request._replace(time=next((n for n in times if plain(n) == "frame"), None))
    used = [name for name in features.values() if any(name in own for own in places.values())]
    columns = request.find([*rest, "id", *used])
    places = {id: own for id, own in places.items() if own.keys() & position}
    found = {id: [own.get(str(name)) for name in columns.features] for id, own in places.items()}
    return last + 1, Wide(header, columns, found)


def _joined(row: Row, features: dict[str, str]) -> dict[int, tuple[str, str]]:
    """Names such as ``x1``, ``x_ball``, ``Ball X`` and ``ballX``."""
    feature = f"(?P<feature>(?i:{'|'.join(map(re.escape, features.values()))}))"
    apart, unit = r"[\W_]+", r"(?:\s*[(\[].*)?"
    forms = (
        rf"(?P<id>.+?)(?:{apart}|(?<=\d)|(?<=[a-z])(?=[A-Z])){feature}{unit}",
        rf"{feature}(?:[\s_.:-]+|(?=\d))(?P<id>[^\s(\[].*?){unit}",
    )
    found = ({n: m for n, cell in enumerate(row) if (m := re.fullmatch(f, cell))} for f in forms)
    return {n: (m["id"], features[plain(m["feature"])]) for n, m in max(found, key=len).items()}


def _followed_by_blanks(row: Row, position: list[str]) -> dict[int, tuple[str, str]]:
    """Each id stands over its first coordinate alone. The last may have trailing blanks too."""
    named = [place for place, cell in enumerate(row) if cell]
    spans = [(a, b - a) for a, b in zip(named, [*named[1:], len(row)], strict=False) if b - a > 1]
    if len(spans) < 2 or not any(map(is_time, row)):
        return {}
    width = spans[0][1]
    if (
        width > len(position)
        or any(size != width for _, size in spans[:-1])
        or spans[-1][1] < width
    ):
        return {}
    return {a + n: (row[a], position[n]) for a, _ in spans for n in range(width)}


def _is_data(row: Row) -> bool:
    return bool(re.match(r"[-+.]?\d", row[0]))


def _stacked(
    rows: Sequence[Row], number: int, features: dict[str, str], request: Columns
) -> tuple[int, list[str], dict[int, tuple[str, str]]]:
    """One row of the header repeats the coordinates, and those around it spell the ids."""

    def in_header(n: int) -> bool:
        return 0 <= n < len(rows) and len(rows[n]) == len(row) and any(rows[n][1:])

    row, first, last = rows[number], number, number
    places = [place for place, cell in enumerate(row) if plain(cell) in features]
    while in_header(first - 1) and rows[first - 1][places[0]]:
        first -= 1
    if first == number:  # the ids come second, as pandas pivots them
        while in_header(last + 1) and not _is_data(rows[last + 1]):
            last += 1
    levels = [rows[n] for n in range(first, last + 1) if n != number]
    levels = [level for level in levels if plain(level[0]) != "scorer"]  # DeepLabCut's network
    filled = [pd.Series(level).replace("", None).ffill().fillna("") for level in levels]
    pairs = {n: ("/".join(level[n] for level in filled), features[plain(row[n])]) for n in places}
    below = rows[last + 1] if last + 1 < len(rows) else ["0"]
    last += not (_is_data(below) or any(below[places[0] :]))  # the row that names pandas' index
    block = [[*cells, *[""] * len(row)] for cells in rows[first : last + 1]]
    header = [next((r[n] for r in block[::-1] if r[n]), "") for n in range(len(row))]
    if request.time is None and 0 not in places and not any(map(is_time, header)):
        header[0] = "frame"
    return last, header, pairs if levels else {}
