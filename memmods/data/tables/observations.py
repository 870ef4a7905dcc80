"""A table, checked and held as one record for each entity and frame."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from memmods.data.tables.cells import decimal_mark, labels, numbers, refuse, row_name
from memmods.data.tables.clock import Clock, grouped, read_clock
from memmods.data.tables.columns import Columns
from memmods.data.tables.delimited import read_delimited
from memmods.data.tables.resample import LONGEST_GAP, resample
from memmods.data.tables.source import table_text
from memmods.data.tables.spellings import check_spellings
from memmods.data.tables.wide import Wide, find_wide


@dataclass(frozen=True, eq=False)
class Observations:
    """``scene`` and ``entity`` index ``scenes`` and ``ids``; ``x`` is ``(records, features)``.

    A track with no usable frame has one record, which is NaN. ``account`` says where rows went.
    """

    scene: np.ndarray
    entity: np.ndarray
    frame: np.ndarray
    x: np.ndarray
    context: np.ndarray | None
    scenes: list[Hashable]
    ids: list[Hashable]
    columns: Columns
    clock: Clock
    account: dict[str, int]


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
        return _observe(*_from_frame(source, request, decimal), step, time_format)
    try:
        text = table_text(source, encoding)
        return _observe(*read_delimited(text, request, names, decimal), step, time_format)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None


def _from_frame(
    table: pd.DataFrame, request: Columns, decimal: str | None
) -> tuple[pd.DataFrame, Columns | Wide, str | None]:
    named = any(name is not None and name not in table.columns for name in table.index.names)
    if named or table.columns.nlevels > 1:
        table = table.reset_index()
    try:
        layout: Columns | Wide = request.find(list(table.columns))
    except ValueError:
        levels = [
            [str(n) for n in table.columns.get_level_values(level)]
            for level in range(table.columns.nlevels)
        ]
        levels = [
            row for row, name in zip(levels, table.columns.names, strict=True) if name != "scorer"
        ]
        found = (find_wide(levels, number, request) for number in range(len(levels)))
        if (first := next(filter(None, found), None)) is None:
            raise
        layout, table = first[1], table.set_axis(first[1].header, axis=1)
    table = table[layout.texts + layout.numbers]
    return table, layout, decimal or decimal_mark(table[[*layout.numbers, layout.time]])


def _observe(
    table: pd.DataFrame,
    columns: Columns | Wide,
    decimal: str | None,
    step: float | None,
    time_format: str | None,
) -> Observations:
    if isinstance(columns, Wide):
        table, columns = columns.to_long(table, decimal), columns.columns
    if table[columns.time].isna().any():
        table = table.dropna(how="all")
    if table.empty:
        raise ValueError("expected a row for each id and time, got no rows; check the table")
    x = np.stack([numbers(table[name], decimal).to_numpy(float) for name in columns.features], -1)
    entity, ids = labels(table[columns.id])
    scene, scenes = np.zeros_like(entity), list[Hashable]([None])
    if columns.scene is not None:
        scene, scenes = labels(table[columns.scene])
    track = scene * len(ids) + entity
    time, dates, clock = read_clock(table[columns.time], scene, track, step, decimal, time_format)
    order = grouped(track, np.argsort(time, kind="stable"))
    _check_duplicates(table, columns, order, track, time)
    check_spellings(table[columns.id], entity, ids, scene, time)
    if columns.scene is not None:
        check_spellings(table[columns.scene], scene, scenes, entity, dates)

    rows, account = order, {"read": len(table)}
    if (empty := np.isnan(x)).any():
        _check_features(empty, entity, ids, columns)
        rows = order[~empty.any(-1)[order]]
        account["with an empty coordinate, where the id is absent"] = len(table) - len(rows)
    frame, x = time[rows], x.take(rows, 0)
    if step is not None and len(rows):
        fixes, frame, x, unused = resample(track[rows], frame, x)
        if unused > len(rows) / 2:
            raise ValueError(
                f"expected fixes at most {LONGEST_GAP} steps apart, got {unused:,} of "
                f"{len(rows):,} that are not; pass a step larger than {step:g}"
            )
        account["too far from others to resample"] = unused
        whole = (frame % 1 == 0) | (not columns.velocity)  # the others only give a velocity
        rows, frame, x = rows[fixes[whole]], frame[whole], x[whole]
    if not columns.velocity:
        follows = np.flatnonzero(np.diff(track[rows]) == 0)
        account["that begin a track, and give its first velocity"] = len(rows) - len(follows)
        velocity = np.diff(x.T).take(follows, 1) / np.diff(frame)[follows]
        rows, frame = rows[follows + 1], frame[follows + 1]
        x = np.concatenate([x.T.take(follows + 1, 1), velocity]).T
    if not len(rows):
        raise ValueError(
            f"expected an id with values for all of {columns.features} at two times or more, got "
            "none; fill them in, or choose the columns with position= and velocity="
        )
    facts = [_fact(table[n].iloc[rows], kinds, decimal) for n, kinds in columns.context.items()]
    context = np.hstack(facts) if facts else None
    firsts, kept = (part[np.diff(track[part], prepend=-1) != 0] for part in (order, rows))
    if len(unseen := firsts[~np.isin(track[firsts], track[kept])]):
        rows, frame = np.append(rows, unseen), np.append(frame, time[unseen])
        more = (0, len(unseen)), (0, 0)
        x = np.pad(x, more, constant_values=np.nan)
        context = None if context is None else np.pad(context, more)
    records = scene[rows], entity[rows], frame.astype(np.int64), x, context
    return Observations(*records, scenes, ids, columns, clock, account)


def _check_duplicates(
    table: pd.DataFrame, columns: Columns, order: np.ndarray, track: np.ndarray, time: np.ndarray
) -> None:
    repeated = (np.diff(track[order]) == 0) & (np.diff(time[order]) == 0)
    if repeated.any():
        first, second = order[repeated.argmax() :][:2]
        raise ValueError(
            f"{row_name(table.index, second)}: expected one row for id "
            f"{str(table[columns.id].iloc[first])!r} at time {table[columns.time].iloc[second]}, "
            f"got a duplicate of {row_name(table.index, first)}; delete one, or tell recordings "
            "apart with scene=, or ids with id="
        )


def _check_features(
    empty: np.ndarray, entity: np.ndarray, ids: list[Hashable], columns: Columns
) -> None:
    """Refuse to lose an id, or most of its rows, to a column that it does not use."""
    partial, whole = empty.any(-1) & ~empty.all(-1), ~empty.any(-1)
    lost = np.bincount(entity, partial) > np.bincount(entity, whole)
    if lost.any():
        unused = empty[lost[entity] & partial].any(0)
        names = [name for name, flag in zip(columns.features, unused, strict=True) if flag]
        who = [ids[index] for index in np.flatnonzero(lost)]
        raise ValueError(
            f"expected every coordinate for every id, got {names} empty in most rows of ids "
            f"{who!r:.200}; fill them in, or name only the other columns with position= "
            "and velocity="
        )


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
