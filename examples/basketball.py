"""The five attackers of a basketball play: Figure 7 of the paper."""

from functools import partial

import torch

from memmods import data, plots
from memmods.training.protocols import Protocol
from memmods.training.study import Setup, Study, flags

# Flips along the court, across it, both and neither.
SIGNS = torch.tensor([[1, 1], [1, -1], [-1, 1], [-1, -1]]).repeat(1, 2)


def flip(x, sign):
    centre = x.new_tensor([47, 25, 0, 0])
    return centre + (x - centre) * sign.to(x.device)


def mirror(x):
    """Flip each play at random."""
    return flip(x, 2 * torch.randint(2, (len(x), 1, 1, 2)).repeat(1, 1, 1, 2) - 1)


def mean_over_mirrors(model, x, steps, mask):
    """Forecast all four mirror images of a play, for four times the work."""
    views = [flip(model.forecast(flip(x, s), steps, mask).trajectory, s) for s in SIGNS]
    return torch.stack(views).mean(0).to(x.device)


args = flags(__doc__, data=True).parse_args()
train, valid, test = data.basketball(args.data or "data/basketball")
protocols = [
    Protocol("30 frames seen", test, 30, 19, (1, 10, 19)),
    Protocol("40 frames seen", test, 40, 9, (1, 5, 9)),
]
study = Study("basketball", args, train, valid, protocols)
runs = study.run(
    default=Setup(
        {"horizon": 19, "stride": 3, "edge_size": 16, "relation_size": 16, "relation_pool": (8, 8)},
        {"seen": 30, "weight_decay": 0.1, "validations": 1, "augment": mirror},
    ),
    paper=Setup({}, {"batch_size": 128, "epochs": 100}),
)

plots.error_curves(study.curves(protocols[0]), title="30 frames seen").savefig(
    study.out / "figure7.png"
)
x = test.x[:4].to(args.device)
out = runs[0].model.forecast(x[:, :30], steps=19)
related = 1 - out.relations[:, 0, ..., 0]
plots.trajectories(x, 30, out.trajectory, relations=related, court=True).savefig(
    study.out / "plays.png"
)

for title, seed, model in runs:
    for protocol in protocols:
        study.score(protocol, f"{title}, four mirrors", partial(mean_over_mirrors, model), seed)
study.finish()
