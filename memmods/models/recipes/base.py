"""What every recipe provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from torch import Tensor

from memmods.checks import check_count
from memmods.graph import Frame
from memmods.models.decoder import Decoder
from memmods.models.objective import Objective
from memmods.models.relations import RelationSource, StaticRelations


@dataclass
class Recipe(ABC):
    """The sizes and options of a model, and the methods that build its parts from them.

    Attributes:
        frame_type: The class of coordinate frame that its parts can work in.
        frame_options: The options that only build the frame, and that a given frame overrules.
    """

    name: ClassVar[str]
    frame_type: ClassVar[type] = Frame
    frame_options: ClassVar[tuple[str, ...]] = ()

    features: int
    edge_types: int
    hidden_size: int
    edge_size: int
    relation_size: int
    relation_pool: tuple[int, int]
    entity_pool: tuple[int, int]
    context: int = 0

    def __post_init__(self) -> None:
        self.edge_types = check_count("edge_types", self.edge_types, least=2)
        self.context = check_count("context", self.context, least=0)
        for name in "features", "hidden_size", "edge_size", "relation_size":
            setattr(self, name, check_count(name, getattr(self, name)))
        for name in "relation_pool", "entity_pool":
            pool = getattr(self, name)
            if not isinstance(pool, Sequence) or len(pool) != 2:
                raise ValueError(f"expected {name}=(slots, slot_size), got {pool!r}")
            setattr(self, name, tuple(check_count(f"each size in {name}", size) for size in pool))

    def keywords(self) -> dict[str, Any]:
        """Arguments that build this recipe's models again, whatever the defaults become."""
        return {"recipe": self.name, **asdict(self)}

    def training_frames(self) -> int | None:
        """How many true frames a static model's decoder gets before its own; ``None`` for all."""
        return None

    def check_frame(self, frame: Any) -> None:
        """Refuse a frame of the caller's that contradicts these options."""
        for name, size in ("features", frame.layout.features), ("context", frame.context):
            if size != getattr(self, name):
                raise ValueError(
                    f"expected a frame of {getattr(self, name)} {name}, got {size}; "
                    "give the frame and the model the same number"
                )

    def adapt(self, model: Any, positions: Tensor, mask: Tensor) -> None:  # noqa: B027
        """Settle from an untrained model's data what its options left open."""

    def has_long_range(self, model: Any) -> bool:
        """Whether the model's parts take every pair to interact."""
        return False

    @abstractmethod
    def build_frame(self) -> Frame:
        """The coordinate frame."""

    @abstractmethod
    def build_dynamic_relations(self, frame: Any, memory: bool) -> RelationSource:
        """A recurrent prior: the relation memory, or an LSTM."""

    @abstractmethod
    def build_static_relations(self, frame: Any, window: int) -> StaticRelations:
        """One relation per edge and window."""

    @abstractmethod
    def build_decoder(self, frame: Any, source: RelationSource, memory: bool) -> Decoder:
        """The decoder, with or without the entity memory."""

    @abstractmethod
    def build_objective(self, frame: Any, source: RelationSource, decoder: Decoder) -> Objective:
        """The loss. The decoder may be the user's own."""
