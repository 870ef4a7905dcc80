"""Fitting, evaluating and saving models."""

from memmods.training.calibration import calibrate_samples
from memmods.training.devices import local_device
from memmods.training.evaluation import (
    Errors,
    RelationScores,
    evaluate,
    evaluate_arrivals,
    score_relations,
)
from memmods.training.files import load, save
from memmods.training.influence import Influence, influence
from memmods.training.loop import fit
from memmods.training.policies import DefaultPolicy, Defaults, PaperPolicy, Policy, Schedule
from memmods.training.run import History
from memmods.training.scores import Scores

__all__ = [
    "DefaultPolicy",
    "Defaults",
    "Errors",
    "History",
    "Influence",
    "PaperPolicy",
    "Policy",
    "RelationScores",
    "Schedule",
    "Scores",
    "calibrate_samples",
    "evaluate",
    "evaluate_arrivals",
    "fit",
    "influence",
    "load",
    "local_device",
    "save",
    "score_relations",
]
