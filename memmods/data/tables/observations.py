"""A long table, checked and held as one record for each entity and frame."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from memmods.data.files import read_text
from memmods.data.tables.cells import has_decimal_commas, labels, numbers, refuse, row_name
from memmods.data.tables.clock import Clock, read_clock
from memmods.data.tables.columns import Columns
from memmods.data.tables.delimited import read_delimited


@dataclass(frozen=True, eq=False)
class Observations:
    """``scene`` and ``entity`` index ``scenes`` and ``ids``; ``x`` is ``(records, features)``."""

    scene: np.ndarray
    entity: np.ndarray
    frame: np.ndarray
    x: np.ndarray
    scenes: list[Hashable]
    ids: list[Hashable]
    columns: Columns
    clock: Clock
    context: np.ndarray | None = None


def read_observations(
    source: str | Path | pd.DataFrame,
    request: Columns,
    names: Sequence[str] | None = None,
    step: float | None = None,
    decimal: str | None = None,
    time_format: str | None = None,
    encoding: str | None = None,
) -> Observations:
    """Read and check a table, as :func:`memmods.data.read_tracks` describes."""
    if isinstance(source, pd.DataFrame):
        if any(name is not None and name not in source.columns for name in source.index.names):
            source = source.reset_index()
        columns = request.find(list(source.columns))
        table = source[columns.texts + columns.numbers]
        return _observe(table, columns, step, decimal or _comma(table, columns), time_format)
    text = read_text(source, encoding)
    try:
        table, columns = read_delimited(text, request, names, decimal)
        if decimal is None and (decimal := _comma(table, columns)):
            table, columns = read_delimited(text, request, names, decimal)
        return _observe(table, columns, step, decimal, time_format)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None


def _comma(table: pd.DataFrame, columns: Columns) -> str | None:
    """One column with decimal commas settles the mark for all, so that 1.000 is a thousand."""
    names = [*columns.numbers, columns.time]
    return "," if any(has_decimal_commas(table[name]) for name in names) else None


def _observe(
    table: pd.DataFrame,
    columns: Columns,
    step: float | None,
    decimal: str | None,
    time_format: str | None,
) -> Observations:
    table = table.dropna(how="all")
    if table.empty:
        raise ValueError("expected a row for each id and time, got no rows; check the table")
    x = np.stack([numbers(table[name], decimal).to_numpy(float) for name in columns.features], -1)
    entity, ids = labels(table[columns.id])
    scene, scenes = np.zeros_like(entity), list[Hashable]([None])
    if columns.scene is not None:
        scene, scenes = labels(table[columns.scene])
    track = scene * len(ids) + entity
    frame, clock = read_clock(table[columns.time], scene, track, step, decimal, time_format)

    order = np.lexsort((frame, track))
    repeated = (np.diff(track[order]) == 0) & (np.diff(frame[order]) == 0)
    if repeated.any():
        first, second = order[repeated.argmax() :][:2]
        raise ValueError(
            f"{row_name(table.index, second)}: expected one row for id {ids[entity[first]]!r} at "
            f"time {table[columns.time].iloc[second]}, got a duplicate of "
            f"{row_name(table.index, first)}; delete one, or tell recordings apart with scene="
        )

    order = order[~np.isnan(x).any(-1)[order]]
    x = x[order]
    if not columns.velocity:
        follows = np.diff(track[order]) == 0
        velocity = np.diff(x, axis=0)[follows] / np.diff(frame[order])[follows, None]
        order, x = order[1:][follows], np.concatenate([x[1:][follows], velocity], axis=-1)
    if not len(order):
        raise ValueError(
            f"expected an id with values for all of {columns.features} at two times or more, got "
            "none; fill them in, or choose the columns with position= and velocity="
        )
    facts = [_fact(table[n].iloc[order], kinds, decimal) for n, kinds in columns.context.items()]
    records = scene[order], entity[order], frame[order], x
    return Observations(*records, scenes, ids, columns, clock, np.hstack(facts) if facts else None)


def _fact(column: pd.Series, kinds: Sequence[Hashable] | None, decimal: str | None) -> np.ndarray:
    """A column of context, ``(records, size)``: its number, or a flag for each of its ``kinds``."""
    if kinds is None:
        try:
            values = numbers(column, decimal)
        except ValueError as error:
            advice = f"For categories, pass context={{{column.name!r}: [their names]}}"
            raise ValueError(f"{error}. {advice}") from None
        refuse(column, values.isna(), "a number", "fill it in, as context must be known")
        return values.to_numpy(float)[:, None]
    codes, found = labels(column)
    flags = [[cell == kind or str(cell) == str(kind) for kind in kinds] for cell in found]
    known = np.array(flags, float)[codes]
    refuse(column, ~known.any(1), f"one of {list(kinds)}", "correct it, or list it in context=")
    return known
