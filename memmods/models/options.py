"""The options that the models share, and the two recipes that fill in their defaults."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, TypedDict

from memmods.graph.frames import halves
from memmods.graph.relative import SYMMETRIES
from memmods.models.calibrated import KNEES
from memmods.models.inputs import require_count


class Options(TypedDict, total=False):
    """Keywords that every model takes. Defaults are those of the default and the paper recipe."""

    recipe: str
    """``"default"``, the most accurate, or ``"paper"``, the published architecture and loss."""
    hidden_size: int
    """Width of the decoder: 64, 256."""
    edge_size: int
    """Width of the edge encoder: 32, 256."""
    relation_size: int
    """Width of each edge's recurrent state: 32, 64."""
    relation_pool: Sequence[int]
    """``(slots, slot_size)`` of the relation memory: (16, 8), (128, 16)."""
    entity_pool: Sequence[int]
    """``(slots, slot_size)`` of each entity's memory: (16, 8), (32, 16)."""
    velocities: bool
    """Whether the second half of the features is the velocity of the first. By default true for
    an even number of features from 4 up; otherwise all are positions. Default recipe only."""
    symmetries: Sequence[str]
    """What is true of the data: ``"translation"``, if it does not matter where things happen, and
    ``"isotropy"``, if rotating or mirroring does not matter. Default recipe only."""
    identities: int
    """The number of entities, if each index means the same thing in every scene, as the joints of
    a skeleton do. Default recipe only."""
    stride: int
    """Frames per model step, for finely sampled data. Default recipe only."""
    horizon: int
    """Frames that the outlook covers: 25. Default recipe only."""
    outlook_loss: str
    """What the outlook is trained to make small: the ``"squared"`` error, or the ``"distance"``,
    if you score displacement errors. Default recipe only."""
    long_range: bool
    """Whether every pair always interacts, and near pairs far more strongly than distant ones, as
    charges and masses do. Type 0 is then never used. Default recipe only."""
    decoder: str
    """``"recurrent"`` or ``"mlp"``. Paper recipe only."""
    rounds: int
    """Rounds of message passing in the recurrent decoder. Paper recipe only."""
    no_relation_prior: float | None
    """Prior share of edges of type 0; by default none is assumed. Paper recipe only."""


_RECIPES: dict[str, dict[str, Any]] = {
    "default": {
        "hidden_size": 64,
        "edge_size": 32,
        "relation_size": 32,
        "relation_pool": (16, 8),
        "entity_pool": (16, 8),
        "velocities": None,
        "symmetries": (),
        "identities": 0,
        "stride": 1,
        "horizon": 25,
        "outlook_loss": "squared",
        "long_range": False,
    },
    "paper": {
        "hidden_size": 256,
        "edge_size": 256,
        "relation_size": 64,
        "relation_pool": (128, 16),
        "entity_pool": (32, 16),
        "decoder": "recurrent",
        "rounds": 1,
        "no_relation_prior": None,
    },
}


@dataclass(frozen=True)
class Settings:
    """Checked :class:`Options`, with nothing left out."""

    features: int
    edge_types: int
    recipe: str
    hidden_size: int
    edge_size: int
    relation_size: int
    relation_pool: tuple[int, int]
    entity_pool: tuple[int, int]
    velocities: bool = False
    symmetries: tuple[str, ...] = ()
    identities: int = 0
    stride: int = 1
    horizon: int = 1
    outlook_loss: str = "squared"
    long_range: bool = False
    decoder: str = "forces"
    rounds: int = 1
    no_relation_prior: float | None = None

    @property
    def paper(self) -> bool:
        return self.recipe == "paper"

    def keywords(self) -> dict[str, Any]:
        """Arguments that build this model again, whatever the defaults become."""
        names = ["features", "edge_types", "recipe", *_RECIPES[self.recipe]]
        return {name: getattr(self, name) for name in names}


def settle(features: int, edge_types: int, options: Options) -> Settings:
    """Fill in the recipe's defaults, and refuse what it cannot honour."""
    given: dict[str, Any] = dict(options)
    recipe = given.pop("recipe", "default")
    _require_choice("recipe", recipe, tuple(_RECIPES))
    for name in given.keys() - _RECIPES[recipe].keys():
        raise TypeError(
            f"the {recipe} recipe has no option {name!r}; it takes {', '.join(_RECIPES[recipe])}"
        )
    values: dict[str, Any] = _RECIPES[recipe] | given
    values.update(features=features, edge_types=edge_types)
    least = {"edge_types": 2, "identities": 0, "horizon": values.get("stride", 1)}
    for name in (field.name for field in fields(Settings) if field.type is int):
        if name in values:
            require_count(name, values[name], least.get(name, 1))
            values[name] = int(values[name])
    for name in ("relation_pool", "entity_pool"):
        if not isinstance(values[name], Sequence) or len(values[name]) != 2:
            raise ValueError(f"expected {name}=(slots, slot_size), got {values[name]!r}")
        values[name] = tuple(map(int, values[name]))
    (_settle_paper if recipe == "paper" else _settle_default)(values)
    return Settings(recipe=recipe, **values)


def _settle_paper(values: dict[str, Any]) -> None:
    _require_choice("decoder", values["decoder"], ("recurrent", "mlp"))
    if values["decoder"] == "mlp" and values["rounds"] > 1:
        raise ValueError("several rounds pass between hidden states; use decoder='recurrent'")
    if (share := values["no_relation_prior"]) is not None:
        if not 0 < share < 1:
            raise ValueError(f"expected no_relation_prior between 0 and 1, got {share}")
        values["no_relation_prior"] = float(share)


def _settle_default(values: dict[str, Any]) -> None:
    _require_choice("outlook_loss", values["outlook_loss"], tuple(KNEES))
    _require_choice("long_range", values["long_range"], (False, True))
    values["long_range"] = bool(values["long_range"])
    if values["velocities"] is None:
        values["velocities"] = halves(values["features"]) == 2
    if values["velocities"] and values["features"] % 2:
        raise ValueError(
            f"expected an even number of features with velocities=True, got {values['features']}; "
            "give one velocity per coordinate, or pass velocities=False"
        )
    stated = values["symmetries"]
    values["symmetries"] = (stated,) if isinstance(stated, str) else tuple(stated)
    for symmetry in values["symmetries"]:
        _require_choice("each symmetry", symmetry, SYMMETRIES)


def _require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ValueError(f"expected {name} to be one of {choices}, got {value!r}")
