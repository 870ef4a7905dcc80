"""Trajectories that remember the table they came from, and write forecasts back in its terms."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from memmods.checks import check_count
from memmods.data.trajectories import Trajectories, as_tensor

if TYPE_CHECKING:
    import pandas as pd

    from memmods.data.tables.observations import Observations

_MAX_VALUES = 250_000_000
_MAX_PADDING = 10


class Tracks(Trajectories):
    """The :class:`Trajectories` that :func:`read_tracks` returns, with the user's own labels.

    Indexing and ``windows`` give plain :class:`Trajectories`.

    Attributes:
        scenes: Each scene's name, or None without a scene column.
        ids: For each scene, its entities' ids in the order of the entity axis.
        step: The time between frames, in the time column's unit, or seconds for timestamps.
    """

    scenes: list[Hashable]
    ids: list[list[Hashable]]
    step: float

    def __init__(
        self, table: "Observations", window: int | None = None, only_last: bool = False
    ) -> None:
        if window is not None:
            check_count("window", window)
        last = np.zeros(len(table.scenes), np.int64)
        # Windows count back from each scene's end, so that the latest one is whole.
        start = np.zeros_like(table.frame)
        if window is not None:
            np.maximum.at(last, table.scene, table.frame)
            start = table.frame + (last[table.scene] - table.frame) % window + 1 - window
        rows = np.flatnonzero(last[table.scene] - start < window) if only_last else slice(None)
        scene, start, entity = table.scene[rows], start[rows], table.entity[rows]
        time = table.frame[rows] - start

        piece, piece_row = _ranks(scene, start - start.min())
        member, member_row = _ranks(piece, entity)
        counts = np.bincount(piece[member_row])
        slot = member - (counts.cumsum() - counts)[piece]

        shape = (len(counts), window or int(time.max()) + 1, int(counts.max()), table.x.shape[1])
        _check_size(shape, len(time))
        x, mask = np.zeros(shape), np.zeros(shape[:3], bool)
        cells, values = (piece * shape[1] + time) * shape[2] + slot, table.x[rows]
        absent = np.isnan(values[:, 0])
        x.reshape(-1, shape[3])[cells], mask.reshape(-1)[cells] = values, ~absent
        x.reshape(-1, shape[3])[cells[absent]] = 0
        context = None
        if table.context is not None:
            context = np.zeros((*shape[:3], table.context.shape[1]))
            context.reshape(-1, context.shape[3])[cells] = table.context[rows]
        # Every value has been checked, and checking the padding too would copy it.
        super().__init__(x[:0], velocities=True)
        self.__dict__.update(x=as_tensor(x), mask=as_tensor(mask))
        self.__dict__["context"] = None if context is None else as_tensor(context)
        self.scenes = [table.scenes[index] for index in scene[piece_row]]
        members = np.split(entity[member_row], counts.cumsum()[:-1])
        self.ids = [[table.ids[index] for index in indices] for indices in members]
        self.step = table.clock.step
        self._table, self._scene, self._start = table, scene[piece_row], start[piece_row]

    def describe(self) -> str:
        """What was read: the columns, the time step, the ids, and what became of every row.

        A row of a wide table counts once for each id.
        """
        table, columns = self._table, self._table.columns
        roles: dict[str, object] = {"time": columns.time, "id": columns.id, "scene": columns.scene}
        roles |= {"position": columns.position, "velocity": columns.velocity}
        roles["context"] = list(columns.context)
        unseen = sorted({*range(len(table.ids))} - {*table.entity[~np.isnan(table.x[:, 0])]})
        lines = [
            "Rows: " + "; ".join(f"{n:,} {fate}" for fate, n in table.account.items() if n),
            "Columns: "
            + ", ".join(
                f"{role} {name!r}" for role, name in roles.items() if name not in (None, [])
            ),
            f"Time step: {table.clock}",
            f"Scenes: {len(table.scenes):,}, of up to {table.frame.max() + 1:,} frames",
            f"Ids: {_listed(table.ids)}",
        ]
        if unseen:
            lines.append(f"Ids with no usable frame: {_listed([table.ids[n] for n in unseen])}")
        return "\n".join(lines)

    @property
    def position_names(self) -> list[Hashable]:
        """The source's names for the coordinates."""
        return list(self._table.columns.position or ())

    def last(self, frames: int) -> "Tracks":
        """The last ``frames`` frames of each of the table's scenes: what a forecast starts from.

        Every scene ends on the final frame, and a shorter one is padded at its start.
        """
        return Tracks(self._table, frames, only_last=True)

    def to_table(self, forecast: Tensor | ArrayLike, seen: int | None = None) -> "pd.DataFrame":
        """Write a forecast as a long table, in the source's columns, ids, times and units.

        It has a row for each step and each entity that was present in the last frame seen, and
        velocity columns only if the source had them.

        Args:
            forecast: ``(scenes, steps, entities, features)``, laid out as ``x``.
            seen: How many frames of ``x`` came before it. By default, all of each scene.
        """
        import pandas as pd

        values = as_tensor(forecast).detach().cpu().double().numpy()
        scenes, frames, entities, features = self.x.shape
        if values.shape[:1] + values.shape[2:] != (scenes, entities, features):
            raise ValueError(
                f"expected a forecast of shape ({scenes}, steps, {entities}, {features}), got "
                f"{values.shape}; call to_table on the Tracks whose x was forecast"
            )
        if seen is not None and not 1 <= seen <= frames:
            raise ValueError(f"expected seen from 1 to {frames}, got {seen}; count frames of x")
        ends = self.spans()[1].numpy() if seen is None else np.full(scenes, seen)
        present = self.mask.numpy()[np.arange(scenes), ends - 1]
        piece, step, slot = np.broadcast_to(present[:, None], values.shape[:3]).nonzero()
        columns, clock = self._table.columns, self._table.clock
        table = {
            columns.scene: [self.scenes[index] for index in piece],
            columns.time: clock.times(self._scene[piece], (self._start + ends)[piece] + step),
            columns.id: [self.ids[index][place] for index, place in zip(piece, slot, strict=True)],
            **dict(zip(columns.features, values[piece, step, slot].T, strict=False)),
        }
        return pd.DataFrame({name: table[name] for name in columns.keys + columns.features})


def _listed(names: list[Hashable]) -> str:
    shown = ", ".join(repr(name) for name in names[:10])
    return f"{len(names):,} ({shown}{', ...' * (len(names) > 10)})"


def _ranks(major: np.ndarray, minor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's rank among the distinct pairs, and a row that holds each of those."""
    import pandas as pd

    ranks, pairs = pd.factorize(pd.factorize(minor, sort=True)[0] + major * len(minor), sort=True)
    rows = np.empty_like(pairs)
    rows[ranks] = np.arange(len(ranks))
    return ranks, rows


def _check_size(shape: tuple[int, int, int, int], records: int) -> None:
    scenes, frames, entities, features = shape
    cells = scenes * frames * entities
    if cells * features > _MAX_VALUES and cells > _MAX_PADDING * records:
        fix = "read the crowded stretches apart from the rest"
        if frames > 50:
            fix = f"pass window=50, so that each stretch holds only its own ids, or {fix}"
        raise ValueError(
            f"expected at most {_MAX_VALUES:,} values when most are padding, got "
            f"{cells * features:,} ({scenes:,} scenes x {frames:,} frames x {entities:,} ids) from "
            f"{records:,} rows; {fix}"
        )
