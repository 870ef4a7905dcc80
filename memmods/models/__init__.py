"""NRI, DNRI, MemDNRI and the baselines."""

from memmods.models.baselines import FCGraph, JointLSTM, SingleLSTM
from memmods.models.elbo import Loss
from memmods.models.linear import Ridge, constant_velocity
from memmods.models.nri import DNRI, NRI, MemDNRI
from memmods.models.options import Options
from memmods.models.rollout import Forecast
from memmods.models.skeleton import RelationalModel

__all__ = [
    "DNRI",
    "NRI",
    "FCGraph",
    "Forecast",
    "JointLSTM",
    "Loss",
    "MemDNRI",
    "Options",
    "RelationalModel",
    "Ridge",
    "SingleLSTM",
    "constant_velocity",
]
