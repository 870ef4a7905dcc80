"""Labels that differ only in letter case or Unicode form, where that splits a track."""

import unicodedata
from collections import defaultdict
from collections.abc import Hashable
from itertools import combinations

import numpy as np
import pandas as pd

from memmods.data.tables.cells import row_name


def check_spellings(
    column: pd.Series,
    codes: np.ndarray,
    names: list[Hashable],
    other: np.ndarray,
    times: np.ndarray,
) -> None:
    """Refuse two spellings that take turns along one track. Any that meet are two things.

    ``other`` is the rest of a track's key: the scene for an id, and the id for a scene. ``times``
    has a number for each row's time.
    """
    alike = defaultdict(list)
    for code, name in enumerate(names):
        alike[unicodedata.normalize("NFKC", str(name)).casefold()].append(code)
    pairs = [pair for group in alike.values() for pair in combinations(group[:8], 2)]
    if not pairs:
        return
    time = np.unique(times, return_inverse=True)[1]
    moment = other * (time.max() + 2) + time
    rows = pd.Series(codes).groupby(codes).indices
    for pair in pairs:
        rare, usual = sorted((rows[code] for code in pair), key=len)
        beside = np.isin(moment[rare] - 1, moment[usual]) | np.isin(moment[rare] + 1, moment[usual])
        among = (
            moment[usual].min() < moment[rare].min() and moment[rare].max() < moment[usual].max()
        )
        among = among and np.isin(other[rare], other[usual]).all()
        if (among or beside.any()) and not np.isin(moment[rare], moment[usual]).any():
            odd, common = (names[codes[part[0]]] for part in (rare, usual))
            raise ValueError(
                f"{row_name(column.index, rare[0])}: expected one spelling in column "
                f"{column.name!r}, got {odd!a} within the track of {common!a}; correct it, or give "
                "the two clearly different names"
            )
