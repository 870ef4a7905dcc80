"""NRI, DNRI and MemDNRI."""

from typing import Unpack

from memmods.graph import Frame
from memmods.models import parts
from memmods.models.inputs import require_count
from memmods.models.options import Options, settle
from memmods.models.skeleton import RelationalModel


class NRI(RelationalModel):
    """Neural relational inference (Kipf et al. 2018): one relation per pair and window.

    Args:
        features: Size of an entity's frame: positions, then any velocities.
        edge_types: Number of relation types. Type 0 is "no relation".
        window: Frames that the paper recipe's encoder reads. The default recipe reads them all.
        reevaluate: Infer the relations again at every forecast step. This changes no weight, so
            it can be switched on a trained model with ``model.reevaluate = True``.
        frame: A coordinate frame in place of the recipe's.
        options: See :class:`~memmods.models.Options`.
    """

    def __init__(
        self,
        features: int,
        edge_types: int = 2,
        *,
        window: int = 49,
        reevaluate: bool = False,
        frame: Frame | None = None,
        **options: Unpack[Options],
    ) -> None:
        require_count("window", window)
        s = settle(features, edge_types, options)
        frame = parts.frame_for(s, frame)
        source = parts.static_relations(s, frame, window)
        decoder = parts.decoder_for(s, frame, memory=False, context_size=0)
        super().__init__(s, frame, source, decoder, parts.elbo_for(s, frame, learned_prior=False))
        self.window, self.reevaluate = window, reevaluate
        self.forced_frames = 10 if s.paper else None

    @property
    def reevaluate(self) -> bool:
        """Whether relations are inferred again at every forecast step."""
        return bool(self.source.reevaluate)

    @reevaluate.setter
    def reevaluate(self, value: bool) -> None:
        self.source.reevaluate = value  # type: ignore[assignment]

    def keywords(self) -> dict[str, object]:
        return super().keywords() | {"window": self.window, "reevaluate": self.reevaluate}


class MemDNRI(RelationalModel):
    """Memory-augmented dynamic NRI (Gong et al. 2021).

    A :class:`~memmods.SharedAddressedMemory` over the edges is the prior of the relations, and
    the decoder has a :class:`~memmods.PerEntityMemory`.

    Args:
        features: Size of an entity's frame: positions, then any velocities.
        edge_types: Number of relation types. Type 0 is "no relation".
        relation_memory: ``False`` puts an LSTM in place of the relation memory.
        entity_memory: ``False`` leaves the decoder its recurrent cell alone.
        frame: A coordinate frame in place of the recipe's.
        options: See :class:`~memmods.models.Options`.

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
        frame: Frame | None = None,
        **options: Unpack[Options],
    ) -> None:
        s = settle(features, edge_types, options)
        frame = parts.frame_for(s, frame)
        source = parts.dynamic_relations(s, frame, relation_memory)
        decoder = parts.decoder_for(s, frame, entity_memory, context_size=s.relation_size)
        super().__init__(s, frame, source, decoder, parts.elbo_for(s, frame, learned_prior=True))
        self.memories = {"relation_memory": relation_memory, "entity_memory": entity_memory}

    def keywords(self) -> dict[str, object]:
        return super().keywords() | self.memories


class DNRI(MemDNRI):
    """Dynamic NRI (Graber and Schwing 2020): :class:`MemDNRI` with neither memory."""

    def __init__(
        self,
        features: int,
        edge_types: int = 2,
        *,
        frame: Frame | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(
            features, edge_types, relation_memory=False, entity_memory=False, frame=frame, **options
        )

    def keywords(self) -> dict[str, object]:
        return self.settings.keywords()
