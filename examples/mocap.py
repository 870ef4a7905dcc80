"""CMU motion capture, walking (subject 35) or jumping (118): Figures 5 and 6 of the paper."""

import torch

from memmods import data, plots
from memmods.training.protocols import Protocol
from memmods.training.study import Setup, Study, flags


def vary(x):
    """Make each jump a little longer or shorter, and the whole movement larger or smaller."""
    reach, size = (torch.empty(len(x), 1, 1, 1).uniform_(0.8, most) for most in (1.5, 1.3))
    x = x + (reach - 1) * x.mean(2, keepdim=True) * x.new_tensor([1, 0, 1, 1, 0, 1])
    rest = x.nanmean(1, keepdim=True) * x.new_tensor([1, 1, 1, 0, 0, 0])
    return rest + size * (x - rest)


parser = flags(__doc__, data=True)
parser.add_argument("--subject", type=int, default=35, choices=[35, 118])
parser.add_argument("--slide", type=int, default=100, help="frames between dNRI's test windows")
args = parser.parse_args()
folder = args.data or data.download_cmu(args.subject)
train, valid, test = data.cmu(folder, args.subject)
bones = data.cmu_skeleton(folder, args.subject).bones

# MemDNRI's protocol, then dNRI's, which on subject 118 slides over whole trials (--slide 1).
windows = test.windows(100)
protocols = [
    Protocol("49 frames seen", windows, 49, 50, (1, 20, 40), centred=True),
    Protocol("50 frames seen", test.windows(100, args.slide), 50, 48, (1, 20, 40), centred=True),
]
study = Study(f"mocap-{args.subject}", args, train, valid, protocols)
runs = study.run(
    default=Setup(
        {
            "symmetries": ("translation",),
            "identities": 31,
            "stride": 16,
            "horizon": 50,
            "edge_size": 16,
            "relation_size": 16,
            "relation_pool": (8, 8),
        },
        {
            "window": 97,
            "seen": 50,
            "batch_size": 8,
            "steps": 700,
            "validations": 1,  # a few trials cannot tell checkpoints apart
            "augment": vary if args.subject == 118 else None,
        },
    ),
    paper=Setup({"edge_types": 4}, {"window": 50, "batch_size": 8, "epochs": 600}),
)

title = f"Subject {args.subject}, 49 frames seen"
plots.error_curves(study.curves(protocols[0]), title=title, log=True).savefig(
    study.out / "figure5.png"
)

# Draw the test window that moves the most.
x = windows.x[windows.x[:, 49:, :, 3:].flatten(1).norm(dim=1).argmax()][None].to(args.device)
truth, steps = x[0, 49:99], [10, 20, 30, 40]
outs = {run.title: run.model.forecast(x[:, :49], 50) for run in runs if run.seed == runs[0].seed}
forecasts = {name: out.trajectory[0] for name, out in outs.items()}
plots.skeletons(truth, forecasts, bones, steps).savefig(study.out / "figure6.png")
first, shown = outs[runs[0].title], [step - 1 for step in steps]
plots.skeleton_relations(
    first.trajectory[0, shown],
    1 - first.relations[0, shown, ..., 0],
    bones,
    titles=[f"step {step}" for step in steps],
).savefig(study.out / "relations.png")
plots.skeleton_animation(truth, first.trajectory[0], bones, study.out / "forecast.gif")
study.finish()
