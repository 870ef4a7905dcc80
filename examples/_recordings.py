"""The flags, splits and files of ``own_tracks.py``."""

import argparse
import csv
import json
from collections import Counter
from pathlib import Path

import pandas as pd
import torch

from memmods.data import Splits, Tracks, Trajectories, read_tracks
from memmods.data.trajectories import concatenate
from memmods.training import local_device

READER = ["time", "id", "scene", "position", "velocity", "window", "step", "names", "decimal"]
READER += ["time_format", "encoding"]
MANY_SCENES = 10  # from this many, whole scenes are held out


def parse_flags(description: str | None) -> argparse.Namespace:
    """With ``--model``, the flags that it was trained with are the defaults."""
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    parser.add_argument("file", type=Path, help="a long or wide table, which may be compressed")
    add = parser.add_argument_group("reading; see help(memmods.data.read_tracks)").add_argument
    for column in "time", "id", "scene":
        add(f"--{column}", metavar="COLUMN", help="if its name is not a usual one")
    add("--position", metavar="COLUMN", nargs="+")
    add("--velocity", metavar="COLUMN", nargs="*", help="with no names, compute them")
    add("--context", metavar="COLUMN", nargs="+", default=[], help="such as mass team=home,away")
    add("--step", type=float, help="resample at this interval, in seconds for timestamps")
    add("--window", type=int, help="cut a recording of short-lived ids into this many frames")
    add("--names", metavar="COLUMN", nargs="+", help="of a file with no header line")
    add("--decimal", choices=[".", ","], metavar="MARK")
    add("--time-format", help="such as %%d/%%m/%%Y")
    add("--encoding")
    add = parser.add_argument_group("forecasting").add_argument
    add("--seen", type=_count, default=8, help="frames that a forecast starts from")
    add("--ahead", type=_count, default=12, help="frames to forecast")
    add("--model", type=Path, metavar="FILE", help="a saved model.pt, in place of training")
    add("--symmetries", nargs="*", default=[], choices=["translation", "isotropy"])
    add("--steps", type=_count, help="optimiser steps")
    add("--no-influence", action="store_true", help="skip that test, which trains a second model")
    add("--seed", type=int, default=0)
    add("--device", default="cpu", type=local_device)
    add("--out", type=Path, metavar="DIR", help="by default, runs/ and the file's name")
    parser.set_defaults(trained_step=None)
    if (model := parser.parse_args().model) and model.with_suffix(".json").exists():
        parser.set_defaults(**json.loads(model.with_suffix(".json").read_text()))
    return parser.parse_args()


def _count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected 1 or more, got {text}")
    return int(text)


def save_flags(args: argparse.Namespace, tracks: Tracks, path: Path) -> None:
    flags = {name: getattr(args, name) for name in [*READER, "context", "seen", "ahead"]}
    path.write_text(json.dumps(flags | {"trained_step": tracks.step}, indent=1))


def read(args: argparse.Namespace) -> Tracks:
    facts = (fact.partition("=") for fact in args.context)
    context = {name: kinds.split(",") if kinds else None for name, _, kinds in facts}
    return read_tracks(args.file, context=context, **{name: getattr(args, name) for name in READER})


def only(data: Trajectories, frames: torch.Tensor) -> Trajectories:
    """The scenes with everyone absent but in these ``(scenes, time)`` frames."""
    return data.like(data.x, data.mask & frames.unsqueeze(-1), context=data.context)


def split(data: Trajectories, length: int) -> Splits:
    """Three fifths to train on, the next to validate, and the last to test: of scenes, or time."""
    end = data.spans()[1][:, None]
    fifth = 5 * torch.arange(data.x.shape[1]) // end
    if len(data) >= MANY_SCENES or (len(data) >= 3 and end.max() < 5 * length):
        from_last = torch.arange(len(data)).flip(0)[:, None] // max(len(data) // 5, 1)
        fifth = (4 - from_last).expand_as(fifth)
    parts = [only(data, frames) for frames in (fifth < 3, fifth == 3, fifth == 4)]
    for part in parts:
        if part.x.shape[1] < length or not part.mask.unfold(1, length, 1).all(-1).any():
            raise ValueError(
                f"expected an id that stays for {length} frames in each of the parts that train, "
                "validate and test, which are 60%, 20% and 20% of the recording; lower --seen and "
                "--ahead, or give a longer recording"
            )
    return Splits(*(part[part.mask.flatten(1).any(1)] for part in parts))


def sliding(data: Trajectories, length: int, most: int = 500) -> Trajectories:
    """Overlapping windows: at every frame, or at a stride that leaves about ``most``."""
    return data.windows(length, max(int(data.mask.any(-1).sum()) // most, 1))


def in_fixed_places(tracks: Tracks, most: int) -> tuple[Trajectories, list]:
    """The ``most`` ids that are seen longest, each at one place in every scene, and their names."""
    frames = Counter()
    for ids, counts in zip(tracks.ids, tracks.mask.sum(1).tolist(), strict=True):
        frames.update(dict(zip(ids, counts, strict=False)))
    longest = dict(frames.most_common(most))
    names = [name for name in frames if longest.get(name)]
    places = torch.tensor([[ids.index(n) if n in ids else -1 for n in names] for ids in tracks.ids])
    index = torch.arange(len(tracks))[:, None], slice(None), places
    mask = tracks.mask[index].mT & (places >= 0).unsqueeze(1)
    context = None if tracks.context is None else tracks.context[index].transpose(1, 2)
    return tracks.like(tracks.x[index].transpose(1, 2), mask, context=context), names


def interleaved(data: Trajectories, length: int) -> Splits:
    """Of eight stretches, every other tests, in windows that do not overlap and keep places."""
    occupied = data.mask.any(-1)
    stretch = 8 * (occupied.flatten().cumsum(0).view_as(occupied) - 1) // occupied.sum()
    train, valid = (concatenate([only(data, stretch == n) for n in ns]) for ns in ([0, 2, 6], [4]))
    held = only(data, stretch % 2 == 1)
    x, mask, context = (
        None if part is None else part.unfold(1, length, length).movedim(-1, 2).flatten(0, 1)
        for part in (held.x, held.mask, held.context)
    )
    parts = train, valid, data.like(x, mask, context=context)
    least = 1, 1, length  # frames with two ids or more
    return Splits(*(p[(p.mask.sum(2) > 1).sum(1) >= n] for p, n in zip(parts, least, strict=True)))


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text is quoted, and an apostrophe keeps a spreadsheet from running any as a formula."""

    def as_text(cell):
        risky = isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r"))
        return f"'{cell}" if risky and not cell[1:].replace(".", "", 1).isdigit() else cell

    table.map(as_text).rename(columns=as_text).to_csv(
        path, index=False, quoting=csv.QUOTE_NONNUMERIC
    )
