"""Lets a layer live inside a model of the ``transformers`` library.

That library starts a model's weights itself. It would leave a layer's starting pool as empty
memory, and start its heads as any other linear layer. It marks each module when it has dealt with
it, children first, and each tensor that it has loaded from a file.
"""

import torch
from torch import nn

MARK = "_is_hf_initialized"


class StartsItself(nn.Module):
    """A module that takes its own starting values in place of those of ``transformers``."""

    @property
    def _is_hf_initialized(self) -> bool:
        return vars(self).get(MARK, False)

    @_is_hf_initialized.setter
    @torch.no_grad()
    def _is_hf_initialized(self, value: bool) -> None:
        tensors = [*self.parameters(), *self.buffers()]
        loaded = {tensor: tensor.clone() for tensor in tensors if getattr(tensor, MARK, False)}
        if value and not self._is_hf_initialized and len(loaded) < len(tensors):
            for module in reversed(list(self.modules())):  # a parent may overrule its children
                if hasattr(module, "reset_parameters"):
                    module.reset_parameters()  # type: ignore[operator]
            for tensor, values in loaded.items():
                tensor.copy_(values)
        vars(self)[MARK] = value
