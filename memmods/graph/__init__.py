"""Coordinate frames, the edge encoder and typed messages."""

from memmods.graph.edges import at_receivers, at_senders
from memmods.graph.frames import AbsoluteFrame, Frame, Scene
from memmods.graph.relative import RelativeFrame

__all__ = ["AbsoluteFrame", "Frame", "RelativeFrame", "Scene", "at_receivers", "at_senders"]
