"""Twenty futures for each pedestrian, on ETH-UCY or Stanford Drone, scored by the best of them."""

from _experiment import Experiment, flags
from _protocols import Protocol
from _walkers import varied

import memmods
from memmods import data, plots

parser = flags(__doc__, data=True)
parser.add_argument(
    "--scene",
    default="zara1",
    choices=["eth", "hotel", "univ", "zara1", "zara2", "drone"],
    help="the ETH-UCY scene to hold out, or 'drone' for Stanford Drone",
)
args = parser.parse_args()
if args.scene == "drone":  # its scenes hold few people, and its paths follow the picture's axes
    train, valid, test = data.stanford_drone(args.data or "data/sdd")
    symmetries, crowd = ["translation"], 2
else:
    train, valid, test = data.eth_ucy(args.data or "data/eth_ucy", args.scene)
    symmetries, crowd = ["translation", "isotropy"], 8
protocol = Protocol("One forecast", test, 8, 12, (1, 6, 12), whole_tracks=True)
experiment = Experiment(f"futures-{args.scene}", args, train, valid, [protocol])

# At a stride of 7, a window's second step has seen the 8 frames that a forecast starts from.
options = {"modes": 20, "horizon": 12, "stride": 7, "symmetries": symmetries, "long_range": False}
options |= {"outlook_loss": "distance", "edge_size": 8, "relation_size": 8, "relation_pool": (8, 8)}
schedule = {"seen": 8, "batch_size": 256 // crowd, "steps": 1200, "weight_decay": 0.3}
schedule |= {"validations": 1, "augment": varied(train, crowd)}
for run in experiment.runs():
    model = run.model_class(features=4, **options | run.options)
    history = memmods.fit(model, train, valid, **schedule | run.schedule)
    experiment.record(run, model, history)

for title, seed, model in experiment.trained:
    for name, part in ("validation", valid), ("test", test):
        scores = memmods.evaluate(model, part, 8, 12, whole_tracks=True, samples=20)
        best = {"ADE": scores.best_mean, "FDE": scores.best_final}
        experiment.add(f"Best of 20, {name} data", title, best, seed)

shown = test[test.mask.all(1).sum(1).sub(4).abs().argsort(stable=True)[:160:40]]
x, mask = shown.x.to(args.device), shown.mask.to(args.device)
_, _, model = experiment.trained[0]
forecast, modes = model.forecast(x[:, :8], 12, mask[:, :8]), model.modes(x[:, :8], 12, mask[:, :8])
figure = plots.trajectories(x, 8, forecast.trajectory, mask=mask, futures=modes.trajectory)
figure.savefig(experiment.out / "modes.png")
experiment.finish()
