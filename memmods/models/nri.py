"""NRI, DNRI and MemDNRI."""

from typing import Unpack

from memmods.checks import check_count
from memmods.models.base import RelationalModel
from memmods.models.options import Options, lists_options
from memmods.models.relations import StaticRelations


@lists_options
class NRI(RelationalModel):
    """Neural relational inference (Kipf et al. 2018): one relation per pair and window.

    Args:
        features: Size of an entity's frame: positions, then any velocities.
        edge_types: Number of relation types. Type 0 is "no relation".
        window: Frames that the paper recipe's encoder reads. The default recipe reads them all.
        reevaluate: Infer the relations again at every forecast step. This changes no weight, so
            it can be switched on a trained model with ``model.reevaluate = True``.
    """

    source: StaticRelations

    def __init__(
        self,
        features: int,
        edge_types: int = 2,
        *,
        window: int = 49,
        reevaluate: bool = False,
        **options: Unpack[Options],
    ) -> None:
        self.window = check_count("window", window)
        super().__init__(
            lambda recipe, frame: recipe.build_static_relations(frame, self.window),
            features=features,
            edge_types=edge_types,
            **options,
        )
        self.reevaluate, self.forced_frames = reevaluate, self.recipe.training_frames()

    @property
    def reevaluate(self) -> bool:
        """Whether relations are inferred again at every forecast step."""
        return self.source.reevaluate

    @reevaluate.setter
    def reevaluate(self, value: bool) -> None:
        self.source.reevaluate = value

    def keywords(self) -> dict[str, object]:
        return super().keywords() | {"window": self.window, "reevaluate": self.reevaluate}


@lists_options
class DNRI(RelationalModel):
    """Dynamic NRI (Graber and Schwing 2020): an LSTM prior gives a relation per pair and step.

    Args:
        features: Size of an entity's frame: positions, then any velocities.
        edge_types: Number of relation types. Type 0 is "no relation".
    """

    def __init__(self, features: int, edge_types: int = 2, **options: Unpack[Options]) -> None:
        super().__init__(
            lambda recipe, frame: recipe.build_dynamic_relations(frame, memory=False),
            features=features,
            edge_types=edge_types,
            **options,
        )


@lists_options
class MemDNRI(RelationalModel):
    """Memory-augmented dynamic NRI (Gong et al. 2021).

    A :class:`~memmods.SharedAddressedMemory` over the edges is the prior of the relations, and
    the decoder has a :class:`~memmods.PerEntityMemory`.

    Args:
        features: Size of an entity's frame: positions, then any velocities.
        edge_types: Number of relation types. Type 0 is "no relation".
        relation_memory: ``False`` puts an LSTM in place of the relation memory.
        entity_memory: ``False`` leaves the decoder its recurrent cell alone.

    >>> import torch
    >>> model = MemDNRI(features=4, edge_types=2)
    >>> x = torch.randn(2, 30, 3, 4)
    >>> model(x).loss.backward()
    >>> model.forecast(x[:, :25], steps=5).trajectory.shape
    torch.Size([2, 5, 3, 4])
    """

    def __init__(
        self,
        features: int,
        edge_types: int = 2,
        *,
        relation_memory: bool = True,
        entity_memory: bool = True,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(
            lambda recipe, frame: recipe.build_dynamic_relations(frame, relation_memory),
            entity_memory=entity_memory,
            features=features,
            edge_types=edge_types,
            **options,
        )
        self.memories = {"relation_memory": relation_memory, "entity_memory": entity_memory}

    def keywords(self) -> dict[str, object]:
        return super().keywords() | self.memories
