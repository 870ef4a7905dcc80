"""Forecast a table of tracks with 90% ranges, check the model, and test who influences whom."""

import math
import sys
from pathlib import Path

import _recordings as recordings
import torch
from scipy.stats import false_discovery_control

import memmods
from memmods import plots
from memmods.models import Ridge, constant_velocity

TIE = 0.02  # errors closer than this share count as equal
MOST_IDS, FEWEST_WINDOWS = 12, 8  # for the test of influence


def trained(train, valid, args, ahead, **options):
    """``fit`` draws its windows at random starts, so they overlap."""
    torch.manual_seed(args.seed)
    model = memmods.MemDNRI(
        train.x.shape[-1],
        velocities=True,
        symmetries=args.symmetries,
        horizon=ahead,
        context=0 if train.context is None else train.context.shape[-1],
        neighbours=8 if train.mask.sum(-1).max() > MOST_IDS else None,
        device=args.device,
        **options,
    )
    schedule = {"window": args.seen + ahead, "steps": args.steps, "seed": args.seed}
    memmods.fit(model, train, valid, seen=args.seen, **schedule)
    return model


def judge(model, splits, args):
    """Score the last stretch, which chose nothing, beside the simple rivals."""
    *known, test = (recordings.sliding(part, args.seen + args.ahead) for part in splits)
    scores = memmods.evaluate(model, test, args.seen, args.ahead, samples=19)
    rivals = {"ridge regression": Ridge(*known, args.seen), "constant velocity": constant_velocity}
    errors = {"MemDNRI": float(scores.distance.nanmean())}
    for name, rival in rivals.items():
        errors[name] = float(
            memmods.evaluate(rival, test, args.seen, args.ahead).distance.nanmean()
        )
    print(f"\nMean distance from the truth over {args.ahead} steps, on the last stretch:")
    for name, error in errors.items():
        print(f"  {name:<18} {error:.4g}")
    best = min(rivals, key=errors.get)
    ours, theirs = errors["MemDNRI"], errors[best]
    if math.isclose(ours, theirs, rel_tol=TIE):
        print(f"Verdict: the model is as good as {best}, and no better.")
    elif ours < theirs:
        print(f"Verdict: the model beats {best}, with {1 - ours / theirs:.0%} less error.")
    else:
        print(f"Verdict: the model loses to {best}, which has {1 - theirs / ours:.0%} less error.")
    print(f"Its 90% ranges held {scores.coverage.nanmean():.0%} of the true coordinates there.")


def forecast(model, tracks, args, out):
    recent = tracks.last(args.seen)
    given = {"x": recent.joined.numpy(), "steps": args.ahead, "mask": recent.mask.numpy()}
    torch.manual_seed(args.seed)
    path, draws = (model.forecast(**given, samples=n).trajectory.cpu() for n in (None, 199))
    table, names = recent.to_table(path), tracks.position_names
    for side, rank in ("low", 10), ("high", 190):
        bound = recent.to_table(draws.kthvalue(rank, 0).values)
        table[[f"{name}_{side}" for name in names]] = bound[names]
    recordings.write_csv(table, out / "forecast.csv")
    print(f"\nForecast the {recent.mask[:, -1].sum():,} tracks that reach a scene's last frame.")
    shown = slice(-1, None), slice(None), slice(len(recent.ids[-1])), slice(len(names))
    plots.trajectories(
        recent.x[shown],
        args.seen,
        path[shown],
        mask=recent.mask[shown[:3]],
        futures=draws[:19, *shown],
        ids=recent.ids[-1:],
        axis_names=names[:2] if len(names) > 1 else ["frame", *names],
    ).savefig(out / "forecast.png")


def influence(tracks, args, out):
    """A second model trains on every other stretch, so that the test spans the whole recording."""
    ahead = min(args.ahead, 4)  # influence shows most in the next few frames
    fixed, ids = recordings.in_fixed_places(tracks, MOST_IDS)
    train, valid, test = recordings.interleaved(fixed, args.seen + ahead)
    if len(test) < FEWEST_WINDOWS or not len(train) or not len(valid):
        print(f"Influence needs {FEWEST_WINDOWS} test windows of two ids or more, got {len(test)}.")
        return
    # Follow the outlook alone: the fallback, and steps whose relations are off, see no one else.
    model = trained(train, valid, args, ahead, identities=len(ids), fallback=False)
    model.direct = True
    found = memmods.influence(model, test, args.seen, ahead)
    tested = found.p_value.isfinite()
    passed = tested.clone()
    passed[tested] = torch.from_numpy(false_discovery_control(found.p_value[tested]) <= 0.05)
    print(f"Influence: {passed.sum()} of {tested.sum()} pairs pass, at 5% false discoveries.")
    title = "Who influences whom" if passed.any() else "No influence was shown"
    label = "error added without the sender's past"
    figure = plots.influence(found.strength.nanmean(0), ids, title=title, marked=passed, unit=label)
    figure.savefig(out / "influence.png")


def main(args):
    tracks, out = recordings.read(args), args.out or Path("runs", args.file.stem)
    print(tracks.describe())
    out.mkdir(parents=True, exist_ok=True)
    if args.model:
        if not math.isclose(tracks.step, args.trained_step or tracks.step, rel_tol=0.01):
            raise ValueError(
                f"expected the model's time step of {args.trained_step:g}, got {tracks.step:g}; "
                f"pass --step {args.trained_step:g}"
            )
        forecast(memmods.load(args.model, args.device), tracks, args, out)
    else:
        splits = recordings.split(tracks, args.seen + args.ahead)
        model = trained(splits.train, splits.valid, args, args.ahead)
        memmods.save(model, out / "model.pt")
        recordings.save_flags(args, tracks, out / "model.json")
        judge(model, splits, args)
        forecast(model, tracks, args, out)
        (out / "influence.png").unlink(missing_ok=True)  # it would be an earlier run's
        if not args.no_influence:
            influence(tracks, args, out)
    print(f"Saved in {out}")


try:
    main(recordings.parse_flags(__doc__))
except (OSError, ValueError, MemoryError) as error:
    sys.exit(str(error))
