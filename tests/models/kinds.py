"""Small models of every kind, and data to give them."""

import torch

from memmods import DNRI, NRI, MemDNRI
from memmods.models import FCGraph, SingleLSTM

SMALL = {"hidden_size": 8, "edge_size": 6, "relation_size": 5}
POOLS = {"relation_pool": (4, 3), "entity_pool": (5, 3)}
PAPER = {"recipe": "paper", **SMALL}
KINDS = {
    "memdnri": lambda: MemDNRI(4, 3, horizon=4, **SMALL, **POOLS),
    "relmem": lambda: MemDNRI(4, entity_memory=False, symmetries="translation", **SMALL, **POOLS),
    "entmem": lambda: MemDNRI(4, relation_memory=False, symmetries="isotropy", **SMALL, **POOLS),
    "dnri": lambda: DNRI(4, stride=3, horizon=7, **SMALL),
    "long range": lambda: MemDNRI(4, 3, long_range=True, stride=3, horizon=4, **SMALL, **POOLS),
    "positions": lambda: DNRI(4, velocities=False, horizon=4, outlook_loss="distance", **SMALL),
    "nri": lambda: NRI(4, 3, **SMALL),
    "fcgraph": lambda: FCGraph(4, **SMALL),
    "paper memdnri": lambda: MemDNRI(4, 3, rounds=2, **PAPER, **POOLS),
    "paper dnri": lambda: DNRI(4, decoder="mlp", no_relation_prior=0.9, **PAPER),
    "paper nri": lambda: NRI(4, 3, window=5, **PAPER),
    "paper nri reevaluated": lambda: NRI(4, window=5, reevaluate=True, **PAPER),
    "single lstm": lambda: SingleLSTM(4, hidden_size=8),
}


def walks(batch=2, time=14, entities=3, dimensions=2):
    velocity = 0.3 * torch.randn(batch, time, entities, dimensions, dtype=torch.float64).cumsum(1)
    start = 3 * torch.randn(batch, 1, entities, dimensions, dtype=torch.float64)
    return torch.cat([start + velocity.cumsum(1), velocity], -1)


def stirred(model, x=None):
    """In float64, calibrated, and with weights large enough for every input to matter."""
    model.double().calibrate(walks() if x is None else x)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    return model.eval()
