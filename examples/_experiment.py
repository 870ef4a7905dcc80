"""What the forecasting experiments share: their flags, and their tables of results."""

import argparse
import ast
import json
import platform
import shlex
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from _protocols import Protocol
from tabulate import tabulate
from torch import Tensor

import memmods
from memmods.data import Trajectories
from memmods.models import FCGraph, JointLSTM, RelationalModel, SingleLSTM, constant_velocity
from memmods.training import History, local_device

TITLES = {
    "memdnri": "MemDNRI",
    "relmem": "RelMem only",
    "entmem": "EntMem only",
    "dnri": "DNRI",
    "nri": "NRI",
    "nri-reevaluated": "NRI, re-evaluated",
    "fcgraph": "FCGraph",
    "single-lstm": "SingleLSTM",
    "joint-lstm": "JointLSTM",
}


def flags(description: str | None, data: bool = False) -> argparse.ArgumentParser:
    """The flags of every experiment, with ``--data`` if it reads files."""
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--model", nargs="+", default=["memdnri"], choices=[*TITLES, "all"], help="one or more")
    add("--recipe", default="default", choices=["default", "paper"])
    add("--seed", nargs="+", type=int, default=[0], help="one or more")
    add("--device", default="cpu", type=local_device)
    add("--out", type=Path, metavar="DIR", help="for model.pt, results.json and the figures")
    add("--steps", type=int, help="optimiser steps, in place of the recipe's schedule")
    add("--validations", type=int, help="how many times to validate, in place of the recipe's")
    add("--edge-types", type=int, help="relation types, counting 'no relation'")
    add("--option", nargs="+", default=[], type=_option, help="such as hidden_size=128")
    if data:
        add("--data", type=Path, metavar="DIR", help="the folder that holds the data")
    return parser


def _option(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, ast.literal_eval(value)
    except (SyntaxError, ValueError):
        return name, value


def model_class(name: str, entities: int, given: dict[str, Any]):
    """The model that ``--model`` names. An LSTM takes only a width that the flags have given."""
    width = {option: value for option, value in given.items() if option == "hidden_size"}

    def fcgraph(features, edge_types=2, **options):
        return FCGraph(features, **options)

    def lstm(kind, features, device, **_):
        return kind(features, device=device, **width)

    return {
        "memdnri": memmods.MemDNRI,
        "relmem": partial(memmods.MemDNRI, entity_memory=False),
        "entmem": partial(memmods.MemDNRI, relation_memory=False),
        "dnri": memmods.DNRI,
        "nri": memmods.NRI,
        "nri-reevaluated": memmods.NRI,
        "fcgraph": fcgraph,
        "single-lstm": partial(lstm, SingleLSTM),
        "joint-lstm": partial(lstm, partial(JointLSTM, entities=entities)),
    }[name]


class Run(NamedTuple):
    """One model and seed to train. ``options`` and ``schedule`` hold what the flags override."""

    name: str
    seed: int
    model_class: Any
    options: dict[str, Any]
    schedule: dict[str, Any]


class Experiment:
    """Lists the runs that the flags ask for, and tables their errors beside the baselines'.

    Each run keeps a checkpoint in its own folder under ``out``, so the same command resumes, and
    one with more models or seeds trains only those.
    """

    def __init__(
        self,
        name: str,
        args: argparse.Namespace,
        train: Trajectories,
        valid: Trajectories,
        protocols: Sequence[Protocol],
    ) -> None:
        self.args, self.train, self.valid, self.protocols = args, train, valid, protocols
        self.options = _given(args, "edge_types") | dict(args.option)
        self.schedule = _given(args, "steps", "validations")
        choices = [f"{flag}={value}" for flag, value in (self.schedule | self.options).items()]
        self.out: Path = args.out or Path("runs", "-".join([name, args.recipe, *choices]))
        self.trained: list[tuple[str, int, RelationalModel]] = []
        self.tables: dict[str, dict[str, dict[str, dict[str, float]]]] = defaultdict(dict)
        self._curves: dict[str, dict[str, list[Tensor]]] = defaultdict(lambda: defaultdict(list))

    def runs(self) -> Iterator[Run]:
        """Each model and seed, with torch seeded for it. Afterwards it scores the baselines."""
        options = {"recipe": self.args.recipe, "device": self.args.device} | self.options
        schedule = self.schedule | ({"epochs": None} if "steps" in self.schedule else {})
        for name in TITLES if "all" in self.args.model else self.args.model:
            for seed in self.args.seed:
                print(f"Training {TITLES[name]}, seed {seed}", file=sys.stderr)
                torch.manual_seed(seed)
                # Re-evaluation changes no weight, so both forms of NRI share one run.
                folder = self.out / f"{name.removesuffix('-reevaluated')}-seed-{seed}"
                kind = model_class(name, self.train.x.shape[2], self.options)
                yield Run(name, seed, kind, options, schedule | {"seed": seed, "folder": folder})
        for protocol in self.protocols:
            self.score(protocol, "ridge regression", protocol.ridge(self.train, self.valid))
            self.score(protocol, "constant velocity", constant_velocity)

    def record(self, run: Run, model: RelationalModel, history: History) -> None:
        """Score a trained model under every protocol. The first is saved as ``out/model.pt``."""
        title = TITLES[run.name]
        if run.name == "nri-reevaluated":
            model.reevaluate = True
        if not self.trained:
            memmods.save(model, self.out / "model.pt")
        self.trained.append((title, run.seed, model))
        training = {
            "parameters": sum(p.numel() for p in model.parameters()),
            "steps": len(history.train),
            "CPU seconds": history.cpu_seconds,
            "validation error": history.valid[history.best_step],
        }
        self.add("Training", title, training, run.seed)
        for protocol in self.protocols:
            self.score(protocol, title, model, run.seed)
        if model.elbo.spread is not None and type(first := self.protocols[0]) is Protocol:
            self.add(f"Samples: {first.name}", title, first.samples(model, self.train), run.seed)

    def score(self, protocol: Protocol, title: str, model, seed: int | None = None) -> None:
        """Add a forecaster's errors to the protocol's table and curves."""
        squared, distance = protocol.score(model, self.train)
        self._curves[protocol.name][title].append(squared)
        values = {f"step {step}": 1e4 * float(squared[step - 1]) for step in protocol.columns}
        self.add(protocol.name, title, values | {"ADE": distance.mean(), "FDE": distance[-1]}, seed)

    def add(self, table: str, row: str, values: Mapping, seed: int | None = None) -> None:
        """Record one seed's ``values``, or those of a row that has no seeds."""
        seeds = self.tables[table].setdefault(row, {})
        seeds["" if seed is None else f"seed {seed}"] = {k: float(v) for k, v in values.items()}

    def curves(self, protocol: Protocol) -> dict[str, Tensor]:
        """Each row's squared error by step, ``(seeds, steps)``."""
        return {title: torch.stack(seeds) for title, seeds in self._curves[protocol.name].items()}

    def finish(self) -> None:
        """Print the means over seeds, and write every seed to ``out/results.json``."""
        print("Steps show mean squared error x 1e-4 in the papers' units; ADE and FDE, the data's.")
        for title, rows in self.tables.items():
            lines = [{"": name} | _summary(list(seeds.values())) for name, seeds in rows.items()]
            print(f"\n{title}\n\n{tabulate(lines, 'keys', 'github', disable_numparse=True)}")
        threads = torch.get_num_threads()
        results = {
            "command": shlex.join(sys.argv),
            "hardware": f"{self.args.device}, {platform.machine()}, {threads} threads",
            "torch": torch.__version__,
            "tables": self.tables,
        }
        (self.out / "results.json").write_text(json.dumps(results, indent=1))
        print(f"\nSaved in {self.out}")


def _given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def _summary(seeds: list[dict[str, float]]) -> dict[str, str]:
    cells = {}
    for column in seeds[0]:
        values = [seed[column] for seed in seeds]
        mean = statistics.fmean(values)
        cells[column] = f"{mean:,.0f}" if abs(mean) >= 999.5 else f"{mean:.3g}"
        if len(set(values)) > 1:
            cells[column] += f" ± {torch.tensor(values, dtype=torch.float64).std():.2g}"
    return cells
