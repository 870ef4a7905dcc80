"""Fit a MemDNRI to a table of tracks, forecast them, and plot who influences whom."""

import argparse
from pathlib import Path

import torch

import memmods
from memmods import data, plots
from memmods.models import constant_velocity
from memmods.training import local_device

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", type=Path, help="one row per time and id, with coordinates")
for column in ("time", "id", "scene"):
    parser.add_argument(f"--{column}", metavar="COLUMN", help="if its name is not the usual one")
for columns in ("position", "velocity"):
    parser.add_argument(f"--{columns}", metavar="COLUMN", nargs="+")
parser.add_argument("--seen", type=int, default=8, help="frames that a forecast starts from")
parser.add_argument("--ahead", type=int, default=12, help="frames to forecast")
parser.add_argument("--symmetries", nargs="*", default=[], choices=["translation", "isotropy"])
parser.add_argument("--steps", type=int, help="optimiser steps")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--device", default="cpu", type=local_device)
parser.add_argument("--out", type=Path, metavar="DIR", help="by default, runs/ and the file's name")
args = parser.parse_args()
out = args.out or Path("runs", args.file.stem)

names = {name: getattr(args, name) for name in ("time", "id", "scene", "position", "velocity")}
try:
    tracks = data.read_tracks(args.file, window=args.seen + args.ahead, **names)
except (OSError, ValueError) as error:
    parser.exit(1, f"{error}\n")
usable = tracks[(tracks.mask[:, args.seen - 1] & tracks.mask[:, args.seen]).any(-1)]
if len(usable) < 2:
    parser.exit(
        1,
        f"expected two stretches of {args.seen + args.ahead} frames, to train and to validate on, "
        f"got {len(usable)}; lower --seen and --ahead, or give a longer recording\n",
    )
split = min(int(0.8 * len(usable)), len(usable) - 1)
train, valid = usable[:split], usable[split:]

torch.manual_seed(args.seed)
options = {"velocities": True, "symmetries": args.symmetries, "horizon": args.ahead}
model = memmods.MemDNRI(tracks.x.shape[-1], device=args.device, **options)
memmods.fit(
    model, train, valid, seen=args.seen, steps=args.steps, seed=args.seed, folder=out / "run"
)
memmods.save(model, out / "model.pt")
for name, forecaster in [("MemDNRI", model), ("constant velocity", constant_velocity)]:
    distance = memmods.evaluate(forecaster, valid, args.seen, args.ahead).distance
    print(f"{name}: mean displacement error {distance.nanmean():.4g} on the validation windows")

recent = tracks.last(args.seen)
x, mask = recent.x.numpy(), recent.mask.numpy()  # a model moves arrays to its own device
forecast = model.forecast(x, args.ahead, mask)
recent.to_table(forecast.trajectory).to_csv(out / "forecast.csv", index=False)

ids = recent.ids[0]
x, mask = x[:1, :, : len(ids)], mask[:1, :, : len(ids)]
plots.trajectories(
    x[..., : x.shape[-1] // 2],
    args.seen,
    forecast.trajectory[:1, :, : len(ids), : x.shape[-1] // 2],
    mask=mask,
    ids=[ids],
).savefig(out / "forecast.png")
related = 1 - model.relations(x, mask)[0, ..., 0].cpu().numpy()
together = (mask[0, :, :, None] & mask[0, :, None, :]).sum(0)
plots.influence(related.sum(0) / together, ids, title="Who influences whom").savefig(
    out / "influence.png"
)
print(f"Saved in {out}")
