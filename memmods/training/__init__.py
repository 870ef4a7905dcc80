"""Fitting, evaluating and saving models."""

from memmods.training.evaluation import Errors, RelationScores, evaluate, score_relations
from memmods.training.files import load, save
from memmods.training.loop import fit
from memmods.training.run import History

__all__ = [
    "Errors",
    "History",
    "RelationScores",
    "evaluate",
    "fit",
    "load",
    "save",
    "score_relations",
]
