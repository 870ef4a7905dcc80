"""A cache of compiled kernels that a damaged file or a full disk cannot turn into a failure."""

import contextlib
import logging
import pickle
import zlib
from typing import Any

from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.serialize import dumps


class _Checksummed(CompileResultCacheImpl):
    """Damaged machine code would otherwise be run."""

    def reduce(self, result: Any) -> tuple[bytes, int]:
        payload = dumps(super().reduce(result))
        return payload, zlib.crc32(payload)

    def rebuild(self, context: Any, stored: tuple[bytes, int]) -> Any:
        payload, checksum = stored
        if zlib.crc32(payload) != checksum:
            raise ValueError("the cached kernel is damaged")
        return super().rebuild(context, pickle.loads(payload))


class KernelCache(FunctionCache):
    """Whatever cannot be read is compiled again, and whatever cannot be written is not kept."""

    _impl_class = _Checksummed

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            kernel = super().load_overload(signature, context)
        except Exception:  # unpickling arbitrary bytes can raise anything
            kernel = None
            with contextlib.suppress(OSError):
                self.flush()
        if kernel is None:
            logging.getLogger("memmods").warning(
                "memmods is compiling a kernel, which takes some seconds, once"
            )
        return kernel

    def save_overload(self, signature: Any, kernel: Any) -> None:
        with contextlib.suppress(Exception):  # it reads the index again, which may be damaged
            super().save_overload(signature, kernel)
