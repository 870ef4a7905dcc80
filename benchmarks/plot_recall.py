"""Draw recall against length, from the scores of `recall.py --tasks lengths` in docs/recall.csv."""

from pathlib import Path

import pandas as pd

from memmods.plots.canvas import colour, panels

DOCS = Path(__file__).parents[1] / "docs"
NAMES = {
    "chunked": "PerEntityMemory, 17 kB of state",
    "log-attention": "Attention, whose state grows",
    "deltanet": "Gated DeltaNet, 19 kB of state",
}

scores = pd.read_csv(DOCS / "recall.csv").query("task == 'lengths'")
scores["length"] = scores["test"].str.split().str[-1].str.replace(",", "").astype(int)
figure, ((axes,),) = panels(1, 1, (6.4, 3))
for number, (layer, name) in enumerate(NAMES.items()):
    seeds = scores[scores["layer"] == layer].set_index("length").filter(like="seed")
    low, mean, high = (seeds.agg(how, axis=1) for how in ("min", "mean", "max"))
    axes.plot(mean, marker="o", markersize=4, color=colour(number), label=name)
    axes.fill_between(seeds.index, low, high, color=colour(number), alpha=0.15, linewidth=0)
axes.set(xscale="log", xlabel="Tokens in the input; training used at most 384")
axes.set(ylim=(0.7, 1.01), ylabel="Share of 96 facts recalled")
axes.set_xticks(seeds.index, [f"{length:,}" for length in seeds.index])
axes.minorticks_off()
axes.legend(frameon=False, fontsize=9, loc="lower left")
figure.savefig(DOCS / "images" / "recall.png")
