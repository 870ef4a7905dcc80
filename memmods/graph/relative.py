"""The default frame: relative geometry in, integrated velocity changes out."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from memmods.data import FeatureLayout
from memmods.graph.edges import at_receivers, at_senders, edge_mask
from memmods.graph.frames import Frame, Scene
from memmods.graph.kinematics import Kinematics, rms
from memmods.graph.motion import BANDS, MotionState, follow_motion
from memmods.graph.neighbours import keep_places, nearest

SYMMETRIES = ("translation", "isotropy")
DISTANCE_BINS = 8  # radial basis functions of log distance
FREQUENCIES = 3  # sines and cosines of each coordinate, which let the outlook learn a map
ACCELERATION_FLOOR = 0.02  # below this share of the usual size, its direction fades out
MAX_STRETCH = 20  # a coordinate this many times narrower than the widest has other units
CALIBRATION_SCENES = 512


class Geometry(NamedTuple):
    """Vectors that a decoder may scale and add, so that its output turns as the scene does."""

    own_axes: Tensor  # (batch, time, entity, axis, dimension): velocity, and any position
    node_axes: Tensor  # the same with the recent changes of velocity
    edge_axes: Tensor  # (batch, time, receiver, other, axis, dimension)
    pair: Tensor  # the edge features that need no past frame
    placed: Tensor  # node features with its place in the whole scene, for the outlook alone
    residual_share: Tensor  # (ahead, 1): the part of a position error that velocity cannot explain
    recent: Tensor  # as in ``Motion``
    age: Tensor


class RelativeFrame(Frame):
    """Nodes see their recent motion, and edges see relative position and velocity.

    Args:
        features: Size of a frame.
        velocities: Whether the second half of a frame is the velocity of the first.
        symmetries: ``"translation"`` hides where an entity is. ``"isotropy"`` hides every
            direction, so that rotating or mirroring a scene does just the same to its forecast.
        identities: If not 0, every scene has this many entities in one order, and nodes see which
            they are.
        stride: Frames per model step.
        horizon: The most frames that one change covers.
        neighbours: If given, an entity receives edges from only this many of the nearest.
        context: How many known facts about each entity its node and its edges see.
    """

    band_scale: Tensor
    distance_scale: Tensor
    usual_place: Tensor  # of each identity within its scene, which says nothing and is taken away
    place_scale: Tensor

    def __init__(
        self,
        features: int,
        velocities: bool | None,
        symmetries: Sequence[str] = (),
        identities: int = 0,
        stride: int = 1,
        horizon: int = 1,
        neighbours: int | None = None,
        context: int = 0,
    ) -> None:
        super().__init__(features, velocities, context)
        self.identities, self.stride, self.horizon = identities, stride, max(stride, horizon)
        self.symmetries = (symmetries,) if isinstance(symmetries, str) else tuple(symmetries)
        self.located, self.isotropic = "translation" not in symmetries, "isotropy" in symmetries
        self.dimensions, self.neighbours = self.layout.dimensions, neighbours
        self.lead_in = 1 if self.layout.velocities else 2
        self.change_size = 2 * self.dimensions
        self.kinematics = Kinematics(self.dimensions, self.horizon)
        self.register_buffer("band_scale", torch.ones(BANDS, 1))
        self.register_buffer("distance_scale", torch.tensor(1.0))
        self.register_buffer("usual_place", torch.zeros(max(identities, 1), self.dimensions))
        self.register_buffer("place_scale", torch.tensor(1.0))
        scene, _ = self.see(torch.zeros(1, 1, max(identities, 2), features + context), None, None)
        assert scene.edges is not None
        self.node_size, self.edge_size = scene.nodes.shape[-1], scene.edges.shape[-1]
        self.own_axes = scene.geometry.own_axes.shape[-2]
        self.node_axes = scene.geometry.node_axes.shape[-2]
        self.edge_axes = scene.geometry.edge_axes.shape[-2]
        self.pair_size = scene.geometry.pair.shape[-1]
        self.placed_size = scene.geometry.placed.shape[-1]

    def keywords(self) -> dict[str, Any]:
        names = "symmetries", "identities", "stride", "horizon", "neighbours"
        return super().keywords() | {name: getattr(self, name) for name in names}

    def check_layout(self, layout: FeatureLayout) -> None:
        if layout == self.layout or (self.layout.stated and not layout.stated):
            return
        if self.layout.velocities:
            why = "were stated to be" if layout.stated else "move as if they were"
            raise ValueError(
                f"expected positions and then their velocities, got {layout.features} features "
                f"that {why} all positions; build the model with velocities=False, or state "
                "velocities=True on both the model and the data if they are velocities after all"
            )
        if self.isotropic:  # it would rotate positions into velocities
            raise ValueError(
                "expected positions alone, got data with velocities; build the model with "
                "velocities=True"
            )

    def calibrate(self, x: Tensor, mask: Tensor) -> None:
        self._set_units(x[mask].double().unflatten(-1, (-1, self.dimensions)))
        every = -(-len(x) // CALIBRATION_SCENES)
        x, mask = x[::every], mask[::every]
        x = self.normalise(x).masked_fill(~mask.unsqueeze(-1), 0)
        if not self.layout.velocities:
            moves = x.diff(dim=1)[mask[:, 1:] & mask[:, :-1]]
            self.kinematics.dt.copy_(rms(moves, 1e-6))
        (states, bands, ages, _), _ = follow_motion(x, mask, None, self)
        self.band_scale.copy_(torch.stack([rms(b) for b in bands[mask].unbind(-2)])[:, None])
        position = self.layout.positions(x)
        relative = (position - scene_mean(position, mask)) * mask.unsqueeze(-1)
        self.distance_scale.copy_(rms(relative[mask]) * (2 * self.dimensions) ** 0.5)
        if self.identities and not self.isotropic:
            self.usual_place.copy_(relative.sum((0, 1)) / mask.sum((0, 1)).clamp(min=1)[:, None])
        self.place_scale.copy_(rms((relative - self.usual_place)[mask]))
        self.kinematics.calibrate(states, ages >= self.lead_in, self.isotropic)

    def _set_units(self, rows: Tensor) -> None:
        """From ``(row, position and velocity, dimension)``: one length and one speed."""
        centre = rows.mean(0)
        if self.isotropic:
            centre[1:] = 0
        spread = (rows - centre).square().mean(0).sqrt()
        stretch = torch.ones_like(spread[0])
        if not self.isotropic:
            narrow = (MAX_STRETCH * spread[0] / spread[0].max()).clamp(max=1)
            stretch = torch.where(narrow > 1e-9, narrow, 1)
        size = (spread / stretch).square().mean(-1, keepdim=True).sqrt()
        self.centre.copy_(centre.flatten())
        self.scale.copy_((torch.where(size > 0, size, 1) * stretch).flatten())

    def observe(
        self, x: Tensor, mask: Tensor | None, state: MotionState | None
    ) -> tuple[Scene, MotionState]:
        before = None if state is None else state.senders
        motion, state = follow_motion(x, mask, state, self)
        steps = slice((x.shape[1] - 1) % self.stride, None, self.stride)
        origin, bands, age, recent = (part[:, steps] for part in motion)
        bands = bands / self.band_scale
        mask = None if mask is None else mask[:, steps]
        position, velocity = origin.chunk(2, -1)
        own = torch.stack([velocity, position] if self.located else [velocity], -2)
        axes = torch.cat([own[..., :1, :], bands, own[..., 1:, :]], -2)
        compressed = _compress(axes)
        nodes = [self._vector_features(compressed)]
        if self.identities:
            which = torch.eye(self.identities, device=x.device, dtype=x.dtype)
            nodes.append(3 * which.expand(*origin.shape[:3], -1))
        relative = (position - scene_mean(position, mask) - self.usual_place) / self.place_scale
        placed = torch.cat([relative.unsqueeze(-2), axes], -2)
        senders = rewired = None
        if self.neighbours is not None:
            count = min(self.neighbours, x.shape[2] - 1)
            senders, rewired = keep_places(nearest(position, mask, count), before)
            state = state._replace(senders=senders[:, -1])
        edge_axes, pair, edges = self._edge_features(position, velocity, compressed, senders)
        placed = self._vector_features(_compress(placed))
        if self.located and not self.isotropic:
            rates = 1.5 * 2 ** torch.arange(FREQUENCIES, device=x.device, dtype=x.dtype)
            phases = (position.unsqueeze(-1) * rates).flatten(-2)
            placed = torch.cat([placed, phases.sin(), phases.cos()], -1)
        geometry = Geometry(own, axes, edge_axes, pair, placed, self.kinematics.gain, recent, age)
        graph = edge_mask(mask, senders), edges, geometry, senders, rewired
        return Scene(origin, torch.cat(nodes, -1), mask, *graph), state

    def inform(self, scene: Scene, context: Tensor) -> Scene:
        """Edges see the context of both their ends, so that a force can depend on it."""
        ends = torch.broadcast_tensors(at_senders(context, scene.senders), at_receivers(context))
        geometry, edges = scene.geometry, cast(Tensor, scene.edges)
        pair, placed = (
            torch.cat([geometry.pair, *ends], -1),
            torch.cat([geometry.placed, context], -1),
        )
        geometry, edges = geometry._replace(pair=pair, placed=placed), torch.cat([edges, *ends], -1)
        return super().inform(scene._replace(edges=edges, geometry=geometry), context)

    def _vector_features(self, vectors: Tensor) -> Tensor:
        """Features of ``(..., vector, dimension)``: coordinates, unless directions are hidden."""
        lengths = vectors.norm(dim=-1)
        if not self.isotropic:
            return torch.cat([vectors.flatten(-2), lengths], -1)
        count = vectors.shape[-2]
        row, column = torch.triu_indices(count, count, 1, device=vectors.device)
        products = (vectors[..., row, :] * vectors[..., column, :]).sum(-1)
        return torch.cat([products.asinh(), lengths], -1)

    def _edge_features(
        self, position: Tensor, velocity: Tensor, compressed: Tensor, senders: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The axes of each edge, its features in this frame, and those with last accelerations."""
        offset = (at_receivers(position) - at_senders(position, senders)) / self.distance_scale
        closing = at_receivers(velocity) - at_senders(velocity, senders)
        distance = offset.norm(dim=-1, keepdim=True)
        towards = offset / (distance + 1e-6)
        own = at_receivers(compressed[..., :2, :])
        other = at_senders(compressed[..., :2, :], senders)
        along = [(end * towards.unsqueeze(-2)).sum(-1) for end in (own, other)]
        aligned = (own * other).sum(-1).asinh()
        log_distance = (distance + 0.01).log()
        centres = torch.linspace(-2.5, 0.5, DISTANCE_BINS, device=offset.device, dtype=offset.dtype)
        scalars = [distance.asinh(), log_distance + 1, closing.norm(dim=-1, keepdim=True).asinh()]
        scalars.append((-(2.3 * (log_distance - centres)).square().clamp(max=30)).exp())
        if not self.isotropic:
            scalars += [towards, offset.asinh(), closing.asinh()]
        moving, turning = torch.stack([*along, aligned], -1).unbind(-2)
        pair = torch.cat([*scalars, moving], -1)
        edges = torch.cat(
            [pair, turning, _acceleration_features(compressed[..., 1, :], towards, senders)], -1
        )
        return torch.stack([towards, offset, closing], -2), pair, edges

    def advance(self, origin: Tensor, change: Tensor) -> Tensor:
        return self.kinematics.advance(origin, change)[..., : len(self.centre)]

    def change(self, origin: Tensor, future: Tensor) -> Tensor:
        if not self.layout.velocities:
            moved = future.diff(dim=-2, prepend=origin[..., None, : self.dimensions])
            future = torch.cat([future, moved / self.kinematics.dt], -1)
        return self.kinematics.change(origin, future)


def scene_mean(values: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return values.mean(2, keepdim=True)
    weight = mask.reshape(*mask.shape, *[1] * (values.ndim - 3))
    return (values * weight).sum(2, keepdim=True) / weight.sum(2, keepdim=True).clamp(min=1)


def _acceleration_features(acceleration: Tensor, towards: Tensor, senders: Tensor | None) -> Tensor:
    """Each end's acceleration as a cosine with its edge and a log size, so that weak ones show."""
    size = acceleration.norm(dim=-1, keepdim=True) + ACCELERATION_FLOOR
    direction, level = 2 * acceleration / size, size.log() / 2 + 1
    ends = at_receivers, partial(at_senders, senders=senders)
    cosines = [(end(direction) * towards).sum(-1, keepdim=True) for end in ends]
    return torch.cat([*cosines, *(end(level).expand_as(cosines[0]) for end in ends)], -1)


def _compress(vectors: Tensor) -> Tensor:
    """Shorten long vectors logarithmically, so that a rare jolt does not swamp a network."""
    length = vectors.norm(dim=-1, keepdim=True) + 1e-6
    return vectors * (length.asinh() / length)
