"""Three particles, two of which push the third: Table 1 and Figures 3 and 4 of the paper."""

import torch

from memmods import data, plots
from memmods.training import score_relations
from memmods.training.protocols import Protocol
from memmods.training.study import Setup, Study, flags

# Table 1 of Gong et al. (2021): errors at steps 1, 15 and 25; precision, recall, F1 and accuracy.
PUBLISHED = {
    "NRI (published)": [(0.199, 15.0, 39.3), (0.21, 0.50, 0.29, 0.90)],
    "DNRI (published)": [(0.177, 3.48, 5.36), (0.76, 0.46, 0.57, 0.97)],
    "MemDNRI (published)": [(0.126, 2.98, 4.56), (0.91, 0.54, 0.68, 0.98)],
}

args = flags(__doc__).parse_args()
train, valid, test = data.particles()
protocols = [Protocol(f"{seen} frames seen", test, seen, 25, (1, 15, 25)) for seen in (25, 10)]
study = Study("particles", args, train, valid, protocols)
runs = study.run(
    default=Setup(),
    paper=Setup(
        {"no_relation_prior": 0.9},
        {"epochs": 400, "batch_size": 16},
        by_model={"dnri": {"decoder": "mlp"}, "relmem": {"decoder": "mlp"}},
    ),
)

# The relation at frame t drives frame t + 1, so label t + 1 is its aligned truth. The public dNRI
# code scores it against label t, on validation data.
as_published = "Relations, scored as published"
for title, seed, model in runs:
    for table, part, labels, posterior in [
        (as_published, valid, valid.relations[:, :-1], True),
        ("Relations of the posterior, aligned", test, test.relations[:, 1:], True),
        ("Relations of the prior, aligned", test, test.relations[:, 1:], False),
    ]:
        relations = model.relations(part.x[:, :-1].to(args.device), posterior=posterior)
        study.report.add(table, title, score_relations(relations, labels)._asdict(), seed)
for title, (errors, scores) in PUBLISHED.items():
    steps, measures = ["step 1", "step 15", "step 25"], ["precision", "recall", "f1", "accuracy"]
    study.report.add(protocols[0].name, title, dict(zip(steps, errors, strict=True)))
    study.report.add(as_published, title, dict(zip(measures, scores, strict=True)))

# Draw the first test runs in which a push is still to come after 10 frames.
model = runs[0].model
x = test.x[test.relations[:, 10:].flatten(1).any(1)][:4].to(args.device)
forecast = model.forecast(x[:, :10], steps=25).trajectory
plots.trajectories(x[:, :35], 10, forecast).savefig(study.out / "figure3.png")
if model.keywords().get("relation_memory"):
    rest = model.forecast(x[:1, :25], steps=24).trajectory
    trace = model.trace(torch.cat([x[:1, :25], rest], 1))
    plots.read_write_correlation(trace.read[0], trace.write[0], 25).savefig(
        study.out / "figure4.png"
    )
study.finish()
