"""The five attackers of a basketball play: Figure 7 of the paper."""

from functools import partial

import torch
from _experiment import Experiment, flags
from _protocols import Protocol

import memmods
from memmods import data, plots

# Flips along the court, across it, both and neither.
SIGNS = torch.tensor([[1, 1], [1, -1], [-1, 1], [-1, -1]]).repeat(1, 2)


def flip(x, sign):
    centre = x.new_tensor([47, 25, 0, 0])
    return torch.cat([centre + (x[..., :4] - centre) * sign.to(x.device), x[..., 4:]], -1)


def mirror(x):
    """Flip each play at random."""
    return flip(x, 2 * torch.randint(2, (len(x), 1, 1, 2)).repeat(1, 1, 1, 2) - 1)


def mean_over_mirrors(model, x, steps, mask):
    """Forecast all four mirror images of a play, for four times the work."""
    views = [flip(model.forecast(flip(x, s), steps, mask).trajectory, s) for s in SIGNS]
    return torch.stack(views).mean(0).to(x.device)


parser = flags(__doc__, data=True)
parser.add_argument("--everyone", action="store_true", help="also see the ball and the defenders")
args = parser.parse_args()
train, valid, test = data.basketball(args.data or "data/basketball", args.everyone)
attackers = slice(1, 6) if args.everyone else None
protocols = [
    Protocol("30 frames seen", test, 30, 19, (1, 10, 19), entities=attackers),
    Protocol("40 frames seen", test, 40, 9, (1, 5, 9), entities=attackers),
]
experiment = Experiment("basketball" + "-everyone" * args.everyone, args, train, valid, protocols)

if args.recipe == "paper":
    options, schedule = {}, {"batch_size": 128, "epochs": 100}
else:
    options = {"horizon": 19, "stride": 3}
    options |= {"edge_size": 16, "relation_size": 16, "relation_pool": (8, 8)}
    schedule = {"seen": 30, "weight_decay": 0.1, "validations": 1, "augment": mirror}
if args.everyone:
    options |= {"context": 3} | ({} if args.recipe == "paper" else {"stride": 6})
for run in experiment.runs():
    model = run.model_class(features=4, **options | run.options)
    history = memmods.fit(model, train, valid, **schedule | run.schedule)
    experiment.record(run, model, history)

plots.error_curves(experiment.curves(protocols[0]), title="30 frames seen").savefig(
    experiment.out / "figure7.png"
)
_, _, model = experiment.trained[0]
x = test.joined[:4].to(args.device)
out = model.forecast(x[:, :30], steps=19)
related = 1 - out.relations[:, 0, ..., 0]
plots.trajectories(x[..., :4], 30, out.trajectory, relations=related, court=True).savefig(
    experiment.out / "plays.png"
)

for title, seed, model in [] if args.everyone else experiment.trained:
    for protocol in protocols:
        averaged = partial(mean_over_mirrors, model)
        experiment.score(protocol, f"{title}, four mirrors", averaged, seed)
experiment.finish()
