"""An accelerator made of CPU tensors, which has no float64 and refuses to mix with the CPU's.

Registering it changes PyTorch for good, so only a process of its own may call `register`.
"""

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "simulated"
aten = torch.ops.aten
MAY_MIX = {aten.copy_, aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class Simulated(torch.Tensor):
    @staticmethod
    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise TypeError("this device does not support float64")
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            values.shape,
            strides=values.stride(),
            storage_offset=values.storage_offset(),
            dtype=values.dtype,
            device=f"{NAME}:0",
        )
        tensor.values_ = values
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return run(function, args, kwargs or {})

    def __repr__(self):
        return f"Simulated({self.values_})"

    def tolist(self):
        return self.values_.tolist()

    def __deepcopy__(self, memo):
        return self.detach().clone().requires_grad_(self.requires_grad)

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)


def run(function, args, kwargs):
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    simulated = any(isinstance(x, Simulated) for x in tensors)
    mixed = simulated and any(not isinstance(x, Simulated) and x.dim() for x in tensors)
    indexes_device = function.overloadpacket in MAY_MIX and isinstance(args[0], Simulated)
    if mixed and not indexes_device and function.overloadpacket is not aten.copy_:
        raise RuntimeError(f"{function} got tensors on two devices")
    plain_args, plain = tree_map_only(Simulated, lambda x: x.values_, (args, kwargs))
    if kwargs.get("device") is not None:
        simulated, plain["device"] = kwargs["device"].type == NAME, torch.device("cpu")
    result = function(*plain_args, **plain)
    if function.overloadpacket is aten.copy_:
        return args[0]
    if not simulated:
        return result
    result = tree_map_only(torch.Tensor, Simulated, result)
    return return_and_correct_aliasing(function, args, kwargs, result)


class Module:
    """Stands where ``torch.cuda`` would. Its random state is a number."""

    def __init__(self):
        self.state, self.seeded_all = 0, False

    def manual_seed(self, seed):
        self.state = seed % 1000

    def manual_seed_all(self, seed):
        self.seeded_all = True

    def get_rng_state(self, device):
        return self.state

    def set_rng_state(self, state, device):
        self.state = state

    def is_initialized(self):
        return True

    is_available = is_initialized

    def _is_in_bad_fork(self):
        return False

    def current_device(self):
        return 0

    def device_count(self):
        return 1

    def get_amp_supported_dtype(self):
        return [torch.float16]


def lstm_cell(x, state, w_x, w_h, b_x, b_h):
    enter, forget, new, leave = (x @ w_x.T + b_x + state[0] @ w_h.T + b_h).chunk(4, 1)
    cell = forget.sigmoid() * state[1] + enter.sigmoid() * new.tanh()
    return leave.sigmoid() * cell.tanh(), cell


def lstm(x, state, weights, biased, layers, dropout, train, *_):
    """As cuDNN's, it cannot be differentiated in evaluation mode."""
    if torch.is_grad_enabled() and not train:
        raise RuntimeError("RNN backward can only be called in training mode")
    lstm.calls += 1
    state, outputs = [part[0] for part in state], []
    for frame in x:
        state = lstm_cell(frame, state, *weights)
        outputs.append(state[0])
    return torch.stack(outputs), state[0][None], state[1][None]


lstm.calls = 0


def register():
    _setup_privateuseone_for_python_backend(NAME, Module())
    library = register.library = torch.library.Library("_", "IMPL")
    library.fallback(lambda function, *a, **k: run(function, a, k), "PrivateUse1")
    kernels = register.kernels = torch.library.Library("aten", "IMPL")
    kernels.impl("lstm_cell", lstm_cell, "AutogradPrivateUse1")
    kernels.impl("lstm.input", lstm, "AutogradPrivateUse1")
    for factory in aten.eye, aten.arange, aten.linspace:  # they would resize an empty tensor
        for overload in (
            getattr(factory, name) for name in factory.overloads() if "out" not in name
        ):
            kernels.impl(overload, lambda *a, f=overload, **k: run(f, a, k), "PrivateUse1")
    # These copy their data with Python's dispatch switched off, so they must start on the CPU.
    tensor = torch.tensor
    torch.tensor = lambda data, device=None, **k: tensor(data, **k).to(device)
    Simulated.new_tensor = lambda x, data: tensor(data, dtype=x.dtype).to(x.device)
