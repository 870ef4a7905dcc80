"""Springs and charges from the NRI paper, and two systems in which the long past decides."""

from _experiment import Experiment, flags
from _protocols import Protocol

import memmods
from memmods import data, plots
from memmods.training import score_relations

# Over a long past, the ablations get at least as many parameters as MemDNRI has.
WIDENED = {
    "dnri": {"hidden_size": 52, "relation_size": 30},
    "entmem": {"relation_size": 28},
    "relmem": {"hidden_size": 53},
}

parser = flags(__doc__)
systems = ["springs", "charges", "reunions", "precedents"]
parser.add_argument("--system", default="springs", choices=systems)
args = parser.parse_args()
simulate = getattr(data, args.system)
train, valid, test = simulate(2000, seed=0), simulate(100, seed=1), simulate(300, seed=2)

long_past = args.system in ("reunions", "precedents")
seen, steps, columns = (120, 35, (15, 25, 35)) if long_past else (29, 20, (1, 10, 20))
protocol = Protocol(f"{seen} frames seen", test, seen, steps, columns)
experiment = Experiment(args.system, args, train, valid, [protocol])

if args.recipe == "paper":
    options, schedule = {}, {"batch_size": 128, "epochs": 500}
elif long_past:
    options = {"symmetries": "isotropy", "stride": 5, "horizon": steps}
    options |= {"hidden_size": 48, "edge_size": 24, "relation_size": 24}
    schedule = {"seen": seen, "batch_size": 16, "steps": 900, "learning_rate": 8e-3}
    if args.system == "precedents":  # room for every write, as an evicted one gives no gradient
        options["relation_pool"] = 64, 8
elif args.system == "springs":
    options = {"symmetries": ("translation", "isotropy"), "stride": 6, "horizon": steps}
    schedule = {"seen": seen, "batch_size": 24, "steps": 2000, "learning_rate": 0.016}
else:
    options = {"symmetries": ("translation", "isotropy"), "stride": 2, "horizon": steps}
    schedule = {"seen": seen, "batch_size": 8, "steps": 3200, "learning_rate": 0.012}
options["edge_types"] = 3 if long_past else 2  # none, attraction and repulsion
for run in experiment.runs():
    sizes = WIDENED.get(run.name, {}) if long_past and args.recipe == "default" else {}
    model = run.model_class(features=4, **options | sizes | run.options)
    history = memmods.fit(model, train, valid, **schedule | run.schedule)
    experiment.record(run, model, history)

x, mask = test.x.to(args.device), test.mask.to(args.device)
for title, seed, model in experiment.trained:
    relations = model.relations(x, mask, posterior=True)[:, :-1]
    if long_past:
        scores = score_relations(relations, test.relations[:, 1:], mask[:, :-1] & mask[:, 1:])
    else:  # these never change, so each pair has one answer
        scores = score_relations(relations.mean(1, keepdim=True), test.relations[:, :1])
    experiment.add("Relations of the posterior", title, scores._asdict(), seed)

plots.error_curves(experiment.curves(protocol), title=args.system).savefig(
    experiment.out / "errors.png"
)
_, _, model = experiment.trained[0]
forecast = model.forecast(x[:4, :seen], steps, mask[:4, :seen]).trajectory
plots.trajectories(x[:4], seen, forecast, mask=mask[:4]).savefig(experiment.out / "forecasts.png")
experiment.finish()
