"""Trajectories, and the simulators and file readers that make them."""

from memmods.data.amc import read_amc
from memmods.data.asf import Skeleton, read_asf
from memmods.data.bodies import charges, springs
from memmods.data.datasets import basketball, eth_ucy, ind, stanford_drone
from memmods.data.followers import followers
from memmods.data.layout import FeatureLayout
from memmods.data.mocap import cmu, cmu_skeleton, download_cmu
from memmods.data.own_tracks import read_tracks
from memmods.data.pushes import particles
from memmods.data.reunions import precedents, reunions
from memmods.data.tracks import Tracks
from memmods.data.trajectories import Splits, Trajectories

__all__ = [
    "FeatureLayout",
    "Skeleton",
    "Splits",
    "Tracks",
    "Trajectories",
    "basketball",
    "charges",
    "cmu",
    "cmu_skeleton",
    "download_cmu",
    "eth_ucy",
    "followers",
    "ind",
    "particles",
    "precedents",
    "read_amc",
    "read_asf",
    "read_tracks",
    "reunions",
    "springs",
    "stanford_drone",
]
