"""Springs and charges from the NRI paper, and pairs that meet again after 100 frames apart."""

from _experiment import Experiment, flags
from _protocols import Protocol

import memmods
from memmods import data, plots
from memmods.training import score_relations

parser = flags(__doc__)
parser.add_argument("--system", default="springs", choices=["springs", "charges", "reunions"])
args = parser.parse_args()
simulate = getattr(data, args.system)
train, valid, test = simulate(2000, seed=0), simulate(100, seed=1), simulate(300, seed=2)

reunions = args.system == "reunions"
seen, steps, columns = (120, 35, (15, 25, 35)) if reunions else (29, 20, (1, 10, 20))
protocol = Protocol(f"{seen} frames seen", test, seen, steps, columns)
experiment = Experiment(args.system, args, train, valid, [protocol])

if args.recipe == "paper":
    options, schedule = {}, {"batch_size": 128, "epochs": 500}
elif reunions:
    options = {"symmetries": "isotropy", "stride": 5, "horizon": steps}
    options |= {"hidden_size": 48, "edge_size": 24, "relation_size": 24}
    schedule = {"seen": seen, "batch_size": 16, "steps": 900, "learning_rate": 8e-3}
elif args.system == "springs":
    options = {"symmetries": ("translation", "isotropy"), "stride": 6, "horizon": steps}
    schedule = {"seen": seen, "batch_size": 24, "steps": 2000, "learning_rate": 0.016}
else:
    options = {"symmetries": ("translation", "isotropy"), "stride": 2, "horizon": steps}
    options["long_range"] = True
    schedule = {"seen": seen, "batch_size": 8, "steps": 1400, "learning_rate": 0.012}
options["edge_types"] = 2 if args.system == "springs" else 3  # none, attraction and repulsion
for run in experiment.runs():
    # On reunions, DNRI is widened to as many parameters as MemDNRI has.
    widened = reunions and args.recipe == "default" and run.name == "dnri"
    sizes = {"hidden_size": 52, "relation_size": 30} if widened else {}
    model = run.model_class(features=4, **options | sizes | run.options)
    history = memmods.fit(model, train, valid, **schedule | run.schedule)
    experiment.record(run, model, history)

x = test.x.to(args.device)
for title, seed, model in experiment.trained:
    relations, labels = model.relations(x[:, :-1], posterior=True), test.relations[:, 1:]
    if not reunions:  # these never change, so each pair has one answer
        relations, labels = relations.mean(1, keepdim=True), labels[:, :1]
    scores = score_relations(relations, labels)
    experiment.add("Relations of the posterior", title, scores._asdict(), seed)

plots.error_curves(experiment.curves(protocol), title=args.system).savefig(
    experiment.out / "errors.png"
)
_, _, model = experiment.trained[0]
forecast = model.forecast(x[:4, :seen], steps).trajectory
plots.trajectories(x[:4], seen, forecast).savefig(experiment.out / "forecasts.png")
experiment.finish()
