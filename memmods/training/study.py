"""What the example scripts share: their flags, and training and scoring every model and seed."""

import argparse
import ast
import platform
import shlex
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from memmods.data import Trajectories
from memmods.models import (
    DNRI,
    NRI,
    FCGraph,
    JointLSTM,
    MemDNRI,
    RelationalModel,
    SingleLSTM,
    constant_velocity,
)
from memmods.training.evaluation import Forecaster
from memmods.training.files import save
from memmods.training.loop import fit
from memmods.training.protocols import Protocol
from memmods.training.report import Report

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


def _option(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, ast.literal_eval(value)
    except (SyntaxError, ValueError):
        return name, value


def flags(description: str | None, data: bool = False) -> argparse.ArgumentParser:
    """The flags of every experiment, with ``--data`` if it reads files."""
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--model", nargs="+", default=["memdnri"], choices=[*TITLES, "all"], help="one or more")
    add("--recipe", default="default", choices=["default", "paper"])
    add("--seed", nargs="+", type=int, default=[0], help="one or more")
    add("--device", default="cpu")
    add("--out", type=Path, metavar="DIR", help="for model.pt, results.json and the figures")
    add("--steps", type=int, help="optimiser steps, in place of the recipe's schedule")
    add("--validations", type=int, help="how many times to validate, in place of the recipe's")
    add("--edge-types", type=int, help="relation types, counting 'no relation'")
    add(
        "--option",
        nargs="+",
        default=[],
        type=_option,
        metavar="NAME=VALUE",
        help="such as hidden_size=128",
    )
    if data:
        add("--data", type=Path, metavar="DIR", help="the folder that holds the data")
    return parser


@dataclass
class Setup:
    """Keywords for the model and for :func:`memmods.fit`, under one recipe."""

    model: dict[str, Any] = field(default_factory=dict)
    fit: dict[str, Any] = field(default_factory=dict)
    by_model: dict[str, dict[str, Any]] = field(default_factory=dict)


class Trained(NamedTuple):
    """One finished run."""

    title: str
    seed: int
    model: RelationalModel


class Study:
    """Trains the models and seeds that the flags name, and tables them beside the baselines.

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
        given = {flag: getattr(args, flag) for flag in ("steps", "validations", "edge_types")}
        choices = [f"{k}={v}" for k, v in (given | dict(args.option)).items() if v is not None]
        self.out: Path = args.out or Path("runs", "-".join([name, args.recipe, *choices]))
        self.report = Report()
        self._curves: dict[str, dict[str, list[Tensor]]] = defaultdict(lambda: defaultdict(list))

    def run(self, default: Setup, paper: Setup) -> list[Trained]:
        """Train and score everything. The first model is also saved as ``out/model.pt``."""
        setup = paper if self.args.recipe == "paper" else default
        runs = list(self._train_all(setup))
        save(runs[0].model, self.out / "model.pt")
        for protocol in self.protocols:
            for run in runs:
                self.score(protocol, run.title, run.model, run.seed)
            self.score(protocol, "ridge regression", protocol.ridge(self.train, self.valid))
            self.score(protocol, "constant velocity", constant_velocity)
        return runs

    def score(
        self, protocol: Protocol, title: str, model: Forecaster, seed: int | None = None
    ) -> None:
        """Add a forecaster's errors to the protocol's table and curves."""
        squared, distance = protocol.score(model, self.train)
        self._curves[protocol.name][title].append(squared)
        values = {f"step {step}": 1e4 * float(squared[step - 1]) for step in protocol.columns}
        values |= {"ADE": float(distance.mean()), "FDE": float(distance[-1])}
        self.report.add(protocol.name, title, values, seed)

    def curves(self, protocol: Protocol) -> dict[str, Tensor]:
        """Each row's squared error by step, ``(seeds, steps)``."""
        return {title: torch.stack(seeds) for title, seeds in self._curves[protocol.name].items()}

    def finish(self) -> None:
        """Print the tables and write ``out/results.json``."""
        print("Steps show mean squared error x 1e-4 in the papers' units; ADE and FDE, the data's.")
        print(f"\n{self.report}\nSaved in {self.out}")
        self.report.save(
            self.out / "results.json",
            command=shlex.join(sys.argv),
            hardware=f"{self.args.device}, {platform.machine()}, {torch.get_num_threads()} threads",
            torch=torch.__version__,
        )

    def _train_all(self, setup: Setup) -> Iterator[Trained]:
        schedule = setup.fit
        if self.args.validations is not None:
            schedule = schedule | {"validations": self.args.validations}
        if self.args.steps:
            schedule = schedule | {"steps": self.args.steps, "epochs": None}
        for name in TITLES if "all" in self.args.model else self.args.model:
            for seed in self.args.seed:
                print(f"Training {TITLES[name]}, seed {seed}", file=sys.stderr)
                torch.manual_seed(seed)
                trained_as = name.removesuffix("-reevaluated")
                model = self._build(trained_as, setup).to(self.args.device)
                folder = self.out / f"{trained_as}-seed-{seed}"
                history = fit(model, self.train, self.valid, seed=seed, folder=folder, **schedule)
                if isinstance(model, NRI):
                    model.reevaluate = name != trained_as
                size = {
                    "parameters": sum(p.numel() for p in model.parameters()),
                    "steps": len(history.train),
                    "CPU seconds": history.cpu_seconds,
                    "validation error": history.valid[history.best_step],
                }
                self.report.add("Training", TITLES[name], size, seed)
                yield Trained(TITLES[name], seed, model)

    def _build(self, name: str, setup: Setup) -> RelationalModel:
        *_, entities, features = self.train.x.shape
        given = dict(self.args.option)
        width = {key: value for key, value in given.items() if key == "hidden_size"}
        if name == "single-lstm":
            return SingleLSTM(features, **width)
        if name == "joint-lstm":
            return JointLSTM(features, entities, **width)
        options = {"recipe": self.args.recipe} | setup.model | setup.by_model.get(name, {}) | given
        edge_types = options.pop("edge_types", 2)
        if name == "fcgraph":
            return FCGraph(features, **options)
        if name in ("relmem", "entmem"):
            options |= {"relation_memory": name == "relmem", "entity_memory": name == "entmem"}
        kind = {"nri": NRI, "dnri": DNRI}.get(name, MemDNRI)
        model: RelationalModel = kind(features, self.args.edge_types or edge_types, **options)
        return model
