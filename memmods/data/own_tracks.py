"""The way in for users' own data."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from memmods.data.tables.columns import Columns
from memmods.data.tracks import Tracks

if TYPE_CHECKING:
    import pandas as pd


def read_tracks(
    source: "str | Path | pd.DataFrame",
    *,
    time: Hashable = None,
    id: Hashable = None,
    position: Sequence[Hashable] | None = None,
    velocity: Sequence[Hashable] | None = None,
    scene: Hashable = None,
    context: Sequence[Hashable] | Mapping[Hashable, Sequence[Hashable] | None] = (),
    window: int | None = None,
    step: float | None = None,
    names: Sequence[str] | None = None,
    decimal: str | None = None,
    time_format: str | None = None,
    encoding: str | None = None,
) -> Tracks:
    """Read a table that has a row for each id and time, or a column for each id and coordinate.

    :meth:`Tracks.describe` tells what was read. An id is absent wherever it has no row or an empty
    coordinate. Without velocity columns, velocity is the change per frame since the id was last
    seen, so its first row is masked.

    Args:
        source: A delimited text file of up to 1 GB, which may be compressed, or a DataFrame.
        time: The column of numbers or timestamps. By default ``time``, ``t``, ``frame`` or similar.
        id: The column of ids. By default ``id``, ``track_id`` or similar.
        position: The coordinate columns. By default those of ``x``, ``y`` and ``z`` that exist,
            or else longitude and latitude. For a wide table, leave out the id: ``["lon", "lat"]``.
        velocity: One column for each coordinate. With the default positions, ``vx``, ``vy`` and
            ``vz`` if they exist. ``[]`` computes velocities even then.
        scene: The column that tells recordings apart. By default ``scene``, if it exists.
        context: Columns of numbers that are known facts about an id. For categories, give a
            mapping such as ``{"mass": None, "team": ["home", "away"]}``. Each category becomes one
            flag, in the order listed, so that every file gives the same features.
        window: Cut each scene into scenes of this many frames, each with only its own ids.
            A long recording of many short-lived ids needs it.
        step: The time between frames, in seconds for timestamps. Tracks are interpolated at that
            interval, but never across a gap of over 1.5 steps. By default the step is found, and a
            time that does not fit it is an error.
        names: All the column names of a file that has no header line.
        decimal: ``"."`` or ``","``, where the numbers alone do not settle it.
        time_format: The ``strftime`` format of times that are neither numbers nor ISO 8601.
        encoding: The file's encoding, unless it is UTF-8, UTF-16 or Windows-1252.

    Shapes:
        - ``x`` of the result: ``(scenes, time, entities, 2 * coordinates)``, in float64

    >>> import pandas as pd
    >>> tracks = read_tracks(pd.DataFrame({"t": [0.5, 1.0, 1.5], "id": "ant", "x": [1, 3, 6]}))
    >>> tracks.x[0, :, 0].tolist()
    [[0.0, 0.0], [3.0, 2.0], [6.0, 3.0]]
    >>> tracks.to_table([[[[9.0, 3.0]]]])
         t   id    x
    0  2.0  ant  9.0
    """
    from memmods.data.tables.observations import read_observations

    if step is not None and not 0 < step < float("inf"):
        raise ValueError(f"expected a step above 0, got {step}; give the time between frames")
    if decimal not in (None, ".", ","):
        raise ValueError(f"expected decimal='.' or ',', got {decimal!r}; give the decimal mark")
    if not isinstance(context, Mapping):
        context = dict.fromkeys([context] if isinstance(context, str) else context)
    request = Columns(time, id, scene, position, velocity, context)
    table = read_observations(source, request, names, step, decimal, time_format, encoding)
    return Tracks(table, window)
