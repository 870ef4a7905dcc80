"""Room for what the kernels write."""

import ctypes
import mmap

from torch import Tensor

LARGE = 2**22  # bytes
_HUGE_PAGES = getattr(mmap, "MADV_HUGEPAGE", None)  # Linux alone has it


def empty(like: Tensor, *shape: int) -> Tensor:
    """``like.new_empty(shape)``, on huge pages if it is large, as NumPy's arrays are.

    On small pages, the faults of a new buffer can take as long as the kernel that fills it, and a
    second thread does not speed them up.
    """
    tensor = like.new_empty(shape)
    if _HUGE_PAGES is not None and tensor.nbytes >= LARGE:
        skip = -tensor.data_ptr() % mmap.PAGESIZE
        start, length = ctypes.c_void_p(tensor.data_ptr() + skip), tensor.nbytes - skip
        ctypes.CDLL(None).madvise(start, ctypes.c_size_t(length), _HUGE_PAGES)  # only advice
    return tensor
