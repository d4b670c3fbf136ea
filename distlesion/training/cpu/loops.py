"""What the Numba loops share. They see a tensor's memory as float32, or as uint16 that holds bf16.

A thread takes whole blocks of a batch, and the blocks' sums are added in order, so no loop's result depends
on the number of threads. A loop that Python calls returns nothing, or Ctrl-C could become a SystemError.
Numba's cache of a loop misses changes to this file: delete __pycache__ here after one.
"""

import math
import os
import sys
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from numba.core.codegen import get_host_cpu_features
from numba.extending import overload
from numpy import float32, uint32
from torch import Tensor

from distlesion.core.files import cache_folder
from distlesion.training.cohorts import MAX_THREADS

_config: Any = numba.config
if not _config.CACHE_DIR and not os.access(os.path.dirname(__file__), os.W_OK):
    _config.CACHE_DIR = str(cache_folder("kernels"))
if sys.platform != "linux":  # only there do Numba and PyTorch share one OpenMP
    _config.THREADING_LAYER = "workqueue"
if _config.CPU_FEATURES is None and "+avx512f" in (_features := get_host_cpu_features()):
    _config.CPU_FEATURES = f"{_features},-prefer-256-bit"  # on Intel, LLVM would use half of each register

# Not all of fastmath: a network that diverges must still show it.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract", "arcp"}, "error_model": "numpy", "cache": True}
serial, parallel = numba.njit(**_OPTIONS), numba.njit(parallel=True, **_OPTIONS)


def share_threads() -> None:
    """Give the loops as many as PyTorch has, whose own count Numba's start overwrites."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, _config.NUMBA_NUM_THREADS))
    torch.set_num_threads(threads)


def as_array(maps: Tensor) -> np.ndarray:
    """The memory of channels-last maps: (blocks, images, height, width, channels)."""
    memory = _memory(maps)
    return memory.reshape(_blocks(len(memory)), -1, *memory.shape[1:], copy=False)


def as_rows(maps: Tensor, by_image: bool = False) -> np.ndarray:
    """The same as (blocks, rows, width). A row is whole pixels, so vectors are repeated to match it."""
    memory = _memory(maps)
    return memory.reshape(_rows(memory.shape, by_image), copy=False)


def _memory(maps: Tensor) -> np.ndarray:
    """A step calls this hundreds of times, and NumPy's views cost less than PyTorch's."""
    plain = maps.view(torch.uint16) if maps.dtype is torch.bfloat16 else maps.detach()
    return plain.numpy().transpose(0, 2, 3, 1)


def _blocks(images: int) -> int:
    return max(count for count in range(1, MAX_THREADS + 1) if images % count == 0)


@cache
def _rows(shape: tuple[int, ...], by_image: bool) -> tuple[int, int, int]:
    """Rows that fit the first cache, and leave the least over from whole vectors."""
    blocks, channels = shape[0] if by_image else _blocks(shape[0]), shape[-1]
    block = math.prod(shape) // blocks
    widths = [width for width in range(channels, max(2048, channels) + 1, channels) if block % width == 0]
    width = min(widths, key=lambda width: (width % 64 + 4) / min(width, 512) + width / 10**5)
    return blocks, block // width, width


def channels_last(maps: Tensor) -> Tensor:
    return maps.contiguous(memory_format=torch.channels_last)


def read(value: Any) -> Any:
    """An element of a map, as float32."""


def rounded(value: Any, like: Any) -> Any:
    """A float32, as an element of the map `like`."""


@overload(read)
def _read_by_type(value):  # type: ignore[no-untyped-def]
    if value == numba.float32:
        return lambda value: value
    return lambda value: uint32(uint32(value) << uint32(16)).view(float32)


@overload(rounded)
def _rounded_by_type(value, like):  # type: ignore[no-untyped-def]
    def to_nearest_even(value, like):  # type: ignore[no-untyped-def]
        bits = float32(value).view(uint32)
        return np.uint16(uint32(bits + uint32(0x7FFF) + ((bits >> uint32(16)) & uint32(1))) >> uint32(16))

    return (lambda value, like: value) if like.dtype == numba.float32 else to_nearest_even
