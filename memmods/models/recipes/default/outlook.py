"""The default decoder's direct forecast of many frames at once."""

import torch
from torch import Tensor, nn

from memmods.backends.linear import Linear
from memmods.graph.blocks import VectorHead, residual_branch
from memmods.graph.frames import Scene
from memmods.graph.motion import last_moves
from memmods.graph.relative import RelativeFrame, scene_mean
from memmods.models.recipes.default.fallback import LinearFallback

KNOTS = 10, 20  # an outlook is a blend of curves over time: two for five frames, within these
ATTENTION_HEADS = 2  # over an entity's incoming edges


class WholeScene(nn.Module):
    """For entities with identities: a code of all of them at once, and curves read from it."""

    def __init__(self, frame: RelativeFrame, size: int, knots: int) -> None:
        super().__init__()
        self.embed = Linear(frame.identities * frame.placed_size, size)
        self.blocks = nn.ModuleList([residual_branch(size), residual_branch(size)])
        self.curves, self.dimensions = None, frame.dimensions
        if not frame.isotropic:
            self.curves = Linear(size, frame.identities * 2 * knots * frame.dimensions)
            nn.init.zeros_(self.curves.weight)
            nn.init.zeros_(self.curves.bias)

    def forward(self, scene: Scene) -> tuple[Tensor, Tensor | None]:
        placed = scene.geometry.placed
        if scene.mask is not None:
            placed = placed * scene.mask.unsqueeze(-1)
        code = self.embed(placed.flatten(2))
        for block in self.blocks:
            code = code + block(code)
        if self.curves is None:
            return code.unsqueeze(2), None
        return code.unsqueeze(2), self.curves(code).unflatten(
            2, (placed.shape[2], -1, self.dimensions)
        )


class Outlook(nn.Module):
    """Predicts the next ``horizon`` frames from the states of an entity, its edges and its scene.

    Stepping on one's own predictions suits smooth laws. It compounds the errors of noisy data,
    where this head, which is trained on the error of a whole forecast, does better.

    Attributes:
        fallback: A ridge regression that a forecast blends in, or ``None``. A network that starts
            from it does worse on motion capture.
        trust: The network's share of that blend.
    """

    trust: Tensor
    MOVES = 7

    def __init__(
        self, frame: RelativeFrame, size: int, context_size: int, horizon: int, fallback: bool
    ) -> None:
        super().__init__()
        self.size, self.horizon, self.lead_in = size, horizon, frame.lead_in
        self.fallback = None
        if fallback:
            self.fallback = LinearFallback(horizon, frame.dimensions, frame.isotropic)
        self.register_buffer("trust", torch.tensor(1.0), persistent=fallback)
        knots = min(max(2 * horizon // 5, KNOTS[0]), KNOTS[1])
        self.attend = Linear(context_size + frame.pair_size, ATTENTION_HEADS)
        inputs = size + frame.placed_size + ATTENTION_HEADS * (context_size + frame.pair_size)
        self.vectors = axes = frame.node_axes + ATTENTION_HEADS * frame.edge_axes
        self.own = nn.Sequential(Linear(inputs, size), nn.LayerNorm(size), nn.SiLU())
        self.whole = WholeScene(frame, 2 * size, knots) if frame.identities else None
        self.from_scene = Linear(2 * size if frame.identities else size, size)
        self.block = residual_branch(size)
        self.curves = VectorHead(size, 2 * knots, axes, frame.dimensions, not frame.isotropic)
        shares = torch.linspace(0, 1, horizon, device=self.attend.weight.device)
        place = (knots - 1) * shares.sqrt().unsqueeze(-1)
        hats = (1 - (place - torch.arange(knots, device=place.device)).abs()).clamp(min=0)
        self.blend = nn.Parameter(hats.expand(2, -1, -1).clone())

    def hidden_weights(self) -> list[Tensor]:
        """The weights of every linear layer but those that give the curves."""
        outputs = self.curves.linear, self.whole and self.whole.curves
        return [m.weight for m in self.modules() if isinstance(m, Linear) and m not in outputs]

    def _attend_to_edges(self, scene: Scene, context: Tensor | None) -> tuple[Tensor, Tensor]:
        """Attention over incoming edges, which may rest on none, so that a crowd changes little."""
        pair, axes = scene.geometry.pair, scene.geometry.edge_axes
        edges = pair if context is None else torch.cat([pair, context], -1)
        scores = self.attend(edges).mT
        if scene.edge_mask is not None:
            scores = scores.masked_fill(~scene.edge_mask.unsqueeze(-2), -torch.inf)
        weights = nn.functional.pad(scores, (0, 1)).softmax(-1)[..., :-1]
        vectors = (weights @ axes.flatten(-2)).unflatten(-1, axes.shape[-2:])
        return (weights @ edges).flatten(-2), vectors.flatten(3, 4)

    def forward(self, scene: Scene, hidden: Tensor, context: Tensor | None) -> tuple[Tensor, ...]:
        """The last fields of a ``ForcePrediction``."""
        geometry = scene.geometry
        features, axes = self._attend_to_edges(scene, context)
        own = self.own(torch.cat([hidden, geometry.placed, features], -1))
        code, shared = self.whole(scene) if self.whole else (scene_mean(own, scene.mask), None)
        own = own + self.block(own + self.from_scene(code))
        vectors = torch.cat([geometry.node_axes, axes], -2)
        curves = self.curves(own, vectors)
        curves = (curves if shared is None else curves + shared).unflatten(-2, (2, -1))
        residual, dv = torch.einsum("phk,...pkd->p...hd", self.blend, curves)
        change = torch.cat([residual * geometry.residual_share, dv], -1)
        trusted = change
        if self.fallback is not None:
            trusted = self.fallback(geometry.recent, geometry.age)
            trusted = trusted + self.trust * (change - trusted)
        known = (geometry.age + 1 - self.lead_in).clamp(max=self.MOVES)
        moves = last_moves(geometry.recent, known, self.MOVES)
        return change, trusted, own, self.trust * own, moves, known, vectors
