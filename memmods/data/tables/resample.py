"""Irregular fixes, interpolated at whole frames."""

from typing import NamedTuple

import numpy as np

LONGEST_GAP = 1.5  # in steps; one missing row of a regular table stays missing
REACH = 0.05  # in steps, past either end of a run of fixes
LEAD = 0.25  # in steps; a first fix this far before a frame can give it a velocity


class Resampled(NamedTuple):
    """One entry for each frame that lies within a run of a track's fixes.

    A track may begin with its first fix as it was, at a fraction of a frame.
    """

    row: np.ndarray  # the fix before it, or the run's first
    frame: np.ndarray
    x: np.ndarray
    unused: int  # fixes in runs that hold no frame


def resample(track: np.ndarray, time: np.ndarray, x: np.ndarray) -> Resampled:
    """Fixes are sorted by track and then by ``time``, which is in steps."""
    joined = np.append((np.diff(track) == 0) & (np.diff(time) <= LONGEST_GAP), False)
    opens = ~np.roll(joined, 1)
    first = np.ceil(time - np.where(opens, REACH, 1e-9))
    count = np.where(joined, np.roll(first, -1), np.floor(time + REACH) + 1) - first
    count = count.astype(np.int64)
    row = np.arange(len(time)).repeat(count)
    frame = first[row] + np.arange(len(row)) - (count.cumsum() - count)[row]
    # A run's last fix goes on as it came, and a lone one stays where it is.
    other = np.where(joined, 1, np.where(opens, 0, -1))[row] + row
    span = np.where(other == row, np.inf, time[other] - time[row])
    share = ((frame - time[row]) / span).clip(-1, 1)
    run = opens.cumsum() - 1
    unused = int((np.bincount(run, count)[run] == 0).sum())
    found = row, frame, x[row] + share[:, None] * (x[other] - x[row])
    leads = np.flatnonzero((np.diff(track, prepend=-1) != 0) & (first - time >= LEAD) & joined)
    places, fixes = row.searchsorted(leads), (leads, time[leads], x[leads])
    row, frame, x = (np.insert(a, places, b, 0) for a, b in zip(found, fixes, strict=True))
    return Resampled(row, frame, x, unused)
