"""Time the file readers beside the fastest peer at hand, on one thread.

Run ``python benchmarks/readers.py --cmu DIR``. The dNRI row needs ``import dnri`` to work.
"""

import argparse
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from tabulate import tabulate

from memmods.data import read_amc, read_asf, read_tracks

HEADERS = ["reader", "input", "ms", "peer", "peer ms", "time / peer"]


def milliseconds(job):
    return 1e3 * min(timeit.repeat(job, timer=time.process_time, number=1, repeat=3))


def row(reader, source, job, peer_name, peer):
    ours, theirs = milliseconds(job), milliseconds(peer) if peer else None
    return [reader, source, ours, peer_name, theirs, theirs and ours / theirs]


def table_rows(folder, count):
    random = np.random.default_rng(0)
    index = np.arange(count)
    table = pd.DataFrame({"time": index // 50 * 0.04, "id": [f"p{n}" for n in index % 50]})
    table = table.assign(x=random.normal(size=count), y=random.normal(size=count)).round(4)

    def pivot(path, **options):
        return pd.read_csv(path, **options).pivot(index="time", columns="id").to_numpy()

    for style, options in [("CSV", {}), ("decimal commas", {"sep": ";", "decimal": ","})]:
        path = folder / "tracks.csv"
        table.to_csv(path, index=False, **options)
        job = partial(read_tracks, path)
        for name, peer in [("read_csv", pd.read_csv), ("read_csv + pivot", pivot)]:
            source = f"{count:,} rows, {style}"
            yield row("read_tracks", source, job, name, partial(peer, path, **options))


def mocap_row(asf, amc):
    def ours():
        return read_amc(amc, read_asf(asf))

    source = f"{amc.name}, {len(ours())} frames"
    try:
        from dnri.datasets.utils import acm_parser
    except ImportError as error:
        return row("read_amc", source, ours, f"dNRI not timed: {error}", None)

    def peer():
        joints, positions = acm_parser.parse_asf(asf), []
        for frame in acm_parser.parse_amc(amc):
            joints["root"].set_motion(frame)
            positions.append([joint.coordinate for joint in joints.values()])
        return np.array(positions)

    return row("read_amc", source, ours, "dNRI's parser", peer)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cmu", type=Path, help="the folder that holds 118/118.asf")
    parser.add_argument("--rows", type=int, default=500_000)
    args = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        rows = list(table_rows(Path(folder), args.rows))
    if args.cmu:
        rows.append(mocap_row(args.cmu / "118/118.asf", args.cmu / "118/118_01.amc"))
    print(tabulate(rows, HEADERS, tablefmt="github", floatfmt=("", "", ".0f", "", ".0f", ".2f")))


if __name__ == "__main__":
    main()
