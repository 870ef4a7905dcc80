"""The five attackers of a basketball play: Figure 7 of the paper."""

import torch

from memmods import data, plots
from memmods.training.protocols import Protocol
from memmods.training.study import Setup, Study, flags


def mirror(x):
    """Flip each play along the court, across it, both or neither."""
    centre = x.new_tensor([47, 25, 0, 0])
    sign = 2 * torch.randint(2, (len(x), 1, 1, 2)) - 1
    return centre + (x - centre) * sign.repeat(1, 1, 1, 2)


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
study.finish()
