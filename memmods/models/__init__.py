"""NRI, DNRI, MemDNRI and the baselines."""

from memmods.models.base import RelationalModel
from memmods.models.baselines import FCGraph, JointLSTM, SingleLSTM
from memmods.models.decoder import Decoder, Edges, Prediction
from memmods.models.futures import Modes
from memmods.models.linear import Ridge, constant_velocity
from memmods.models.nri import DNRI, NRI, MemDNRI
from memmods.models.objective import Loss, Objective, Target
from memmods.models.options import Options
from memmods.models.rollout import Forecast
from memmods.models.step import Output
from memmods.models.streaming import Past

__all__ = [
    "DNRI",
    "NRI",
    "Decoder",
    "Edges",
    "FCGraph",
    "Forecast",
    "JointLSTM",
    "Loss",
    "MemDNRI",
    "Modes",
    "Objective",
    "Options",
    "Output",
    "Past",
    "Prediction",
    "RelationalModel",
    "Ridge",
    "SingleLSTM",
    "Target",
    "constant_velocity",
]
