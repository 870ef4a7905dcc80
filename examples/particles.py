"""Three particles, two of which push the third: Table 1 and Figures 3 and 4 of the paper."""

from statistics import median

import torch
from _experiment import Experiment, flags
from _protocols import Protocol

import memmods
from memmods import data, plots
from memmods.training import score_relations

# Table 1 of Gong et al. (2021).
COLUMNS = "step 1", "step 15", "step 25", "precision", "recall", "f1", "accuracy"
PUBLISHED = {
    "NRI (published)": (0.199, 15.0, 39.3, 0.21, 0.50, 0.29, 0.90),
    "DNRI (published)": (0.177, 3.48, 5.36, 0.76, 0.46, 0.57, 0.97),
    "MemDNRI (published)": (0.126, 2.98, 4.56, 0.91, 0.54, 0.68, 0.98),
}

args = flags(__doc__).parse_args()
train, valid, test = data.particles()
protocols = [Protocol(f"{seen} frames seen", test, seen, 25, (1, 15, 25)) for seen in (25, 10)]
experiment = Experiment("particles", args, train, valid, protocols)
for run in experiment.runs():
    options, schedule = {}, {}
    if args.recipe == "paper":
        options, schedule = {"no_relation_prior": 0.9}, {"epochs": 400, "batch_size": 16}
        # dNRI's script gives NRI true frames throughout, and its own model the MLP decoder.
        options |= {"forced_frames": 50} if run.name.startswith("nri") else {"decoder": "mlp"}
    model = run.model_class(features=4, **options | run.options)
    history = memmods.fit(model, train, valid, **schedule | run.schedule)
    experiment.record(run, model, history)

# The relation at frame t drives frame t + 1, so label t + 1 is its aligned truth. The public dNRI
# code scores it against label t, on validation data.
as_published = "Relations, scored as published"
for title, seed, model in experiment.trained:
    for table, part, labels, posterior in [
        (as_published, valid, valid.relations[:, :-1], True),
        ("Relations of the posterior, aligned", test, test.relations[:, 1:], True),
        ("Relations of the prior, aligned", test, test.relations[:, 1:], False),
    ]:
        relations = model.relations(part.x[:, :-1].to(args.device), posterior=posterior)
        experiment.add(table, title, score_relations(relations, labels)._asdict(), seed)

errors, scores = experiment.tables[protocols[0].name], experiment.tables.pop(as_published)
for title, seed, _ in experiment.trained:
    found = errors[title][f"seed {seed}"] | scores[title][f"seed {seed}"]
    found["median, step 25"] = median(run["step 25"] for run in errors[title].values())
    experiment.add("Table 1", title, {k: found[k] for k in (*COLUMNS, "median, step 25")}, seed)
for title, figures in PUBLISHED.items():
    experiment.add("Table 1", title, dict(zip(COLUMNS, figures, strict=True)))

# Draw the first test runs in which a push is still to come after 10 frames.
_, _, model = experiment.trained[0]
x = test.x[test.relations[:, 10:].flatten(1).any(1)][:4].to(args.device)
forecast = model.forecast(x[:, :10], steps=25).trajectory
plots.trajectories(x[:, :35], 10, forecast).savefig(experiment.out / "figure3.png")
if model.keywords().get("relation_memory"):
    rest = model.forecast(x[:1, :25], steps=24).trajectory
    trace = model.trace(torch.cat([x[:1, :25], rest], 1))
    plots.read_write_correlation(trace.read[0], trace.write[0], 25).savefig(
        experiment.out / "figure4.png"
    )
experiment.finish()
