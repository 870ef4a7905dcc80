"""CMU motion capture, walking (subject 35) or jumping (118): Figures 5 and 6 of the paper."""

import torch
from _experiment import Experiment, flags
from _protocols import Protocol

import memmods
from memmods import data, plots


def vary(x):
    """Make each jump a little longer or shorter, and the whole movement larger or smaller."""
    reach, size = (torch.empty(len(x), 1, 1, 1).uniform_(0.8, most) for most in (1.5, 1.3))
    x = x + (reach - 1) * x.mean(2, keepdim=True) * x.new_tensor([1, 0, 1, 1, 0, 1])
    rest = x.nanmean(1, keepdim=True) * x.new_tensor([1, 1, 1, 0, 0, 0])
    return rest + size * (x - rest)


parser = flags(__doc__, data=True)
parser.add_argument("--subject", type=int, default=35, choices=[35, 118])
parser.add_argument("--slide", type=int, default=100, help="frames between dNRI's test windows")
parser.add_argument("--long-past", action="store_true", help="see 300 frames, at a small stride")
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
if args.long_past:
    protocols = [Protocol("300 frames seen", test.windows(350, 20), 300, 50, (1, 20, 40), True)]
name = f"mocap-{args.subject}" + "-long-past" * args.long_past
experiment = Experiment(name, args, train, valid, protocols)

if args.recipe == "paper":
    options, schedule = {"edge_types": 4}, {"window": 50, "batch_size": 8, "epochs": 600}
else:
    options = {"symmetries": ("translation",), "identities": 31, "stride": 16, "horizon": 50}
    options |= {"edge_size": 16, "relation_size": 16, "relation_pool": (8, 8)}
    schedule = {"window": 97, "seen": 50, "batch_size": 8, "steps": 700}
    schedule["validations"] = 1  # a few trials cannot tell checkpoints apart
    schedule["augment"] = vary if args.subject == 118 else None
    if args.long_past:
        options |= {"stride": 6, "edge_size": 8, "relation_size": 8}
        schedule |= {"window": 350, "seen": 300, "batch_size": 1, "steps": 500}
for run in experiment.runs():
    model = run.model_class(features=6, **options | run.options)
    history = memmods.fit(model, train, valid, **schedule | run.schedule)
    experiment.record(run, model, history)

title = f"Subject {args.subject}, {protocols[0].name}"
plots.error_curves(experiment.curves(protocols[0]), title=title, log=True).savefig(
    experiment.out / "figure5.png"
)

# Draw the test window that moves the most.
x = windows.x[windows.x[:, 49:, :, 3:].flatten(1).norm(dim=1).argmax()][None].to(args.device)
truth, steps = x[0, 49:99], [10, 20, 30, 40]
models = {title: model for title, seed, model in experiment.trained if seed == args.seed[0]}
outs = {title: model.forecast(x[:, :49], 50) for title, model in models.items()}
forecasts = {name: out.trajectory[0] for name, out in outs.items()}
plots.skeletons(truth, forecasts, bones, steps).savefig(experiment.out / "figure6.png")
first, shown = next(iter(outs.values())), [step - 1 for step in steps]
plots.skeleton_relations(
    first.trajectory[0, shown],
    1 - first.relations[0, shown, ..., 0],
    bones,
    titles=[f"step {step}" for step in steps],
).savefig(experiment.out / "relations.png")
plots.skeleton_animation(truth, first.trajectory[0], bones, experiment.out / "forecast.gif")
experiment.finish()
