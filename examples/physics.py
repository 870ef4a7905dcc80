"""Springs and charges from the NRI paper, and pairs that meet again after 100 frames apart."""

from memmods import data, plots
from memmods.training import score_relations
from memmods.training.protocols import Protocol
from memmods.training.study import Setup, Study, flags

parser = flags(__doc__)
parser.add_argument("--system", default="springs", choices=["springs", "charges", "reunions"])
args = parser.parse_args()
simulate = getattr(data, args.system)
train, valid, test = simulate(2000, seed=0), simulate(100, seed=1), simulate(300, seed=2)

if args.system == "reunions":
    seen, steps, columns = 120, 35, (15, 25, 35)
    options = {"symmetries": "isotropy", "stride": 5, "hidden_size": 48}
    options |= {"edge_size": 24, "relation_size": 24}
    schedule = {"batch_size": 16, "steps": 900, "learning_rate": 8e-3}
    matched = {"dnri": {"hidden_size": 52, "relation_size": 30}}  # as many parameters as MemDNRI
else:
    seen, steps, columns = 29, 20, (1, 10, 20)
    options, matched = {"symmetries": ("translation", "isotropy")}, {}
    if args.system == "springs":
        options |= {"stride": 6}
        schedule = {"batch_size": 24, "steps": 2000, "learning_rate": 0.016}
    else:
        options |= {"stride": 2, "long_range": True}
        schedule = {"batch_size": 8, "steps": 1400, "learning_rate": 0.012}
edge_types = 2 if args.system == "springs" else 3  # none, and attraction and repulsion
protocol = Protocol(f"{seen} frames seen", test, seen, steps, columns)
study = Study(args.system, args, train, valid, [protocol])
runs = study.run(
    default=Setup(
        options | {"edge_types": edge_types, "horizon": steps},
        schedule | {"seen": seen},
        by_model=matched,
    ),
    paper=Setup({"edge_types": edge_types}, {"batch_size": 128, "epochs": 500}),
)

x = test.x.to(args.device)
for title, seed, model in runs:
    relations, labels = model.relations(x[:, :-1], posterior=True), test.relations[:, 1:]
    if args.system != "reunions":  # these never change, so each pair has one answer
        relations, labels = relations.mean(1, keepdim=True), labels[:, :1]
    scores = score_relations(relations, labels)
    study.report.add("Relations of the posterior", title, scores._asdict(), seed)

plots.error_curves(study.curves(protocol), title=args.system).savefig(study.out / "errors.png")
forecast = runs[0].model.forecast(x[:4, :seen], steps).trajectory
plots.trajectories(x[:4], seen, forecast).savefig(study.out / "forecasts.png")
study.finish()
