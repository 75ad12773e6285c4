"""Reads saved tensors into tensors that exist already, whatever their dtype, strides and device."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

from . import _native
from ._errors import UnsupportedError
from ._frameworks import Torch
from ._native import Tensor
from ._progress import Callback, for_part

_STAGING_BYTES = 32 << 20


def box_of(tensor: Tensor, offsets: Sequence[int], sizes: Sequence[int]) -> Tensor:
    return tensor.sliced([(offset, size, 1) for offset, size in zip(offsets, sizes, strict=True)])


def is_distributed(tensor: Any) -> bool:
    return hasattr(tensor, "device_mesh") and hasattr(tensor, "placements")


@dataclasses.dataclass
class Fill:
    """A saved tensor, and the live one that gets its values."""

    saved: Tensor
    target: Any

    def own_part(self) -> tuple[Tensor, Any]:
        """The two again. For a DTensor, they are narrowed to this rank's shard."""
        if hasattr(self.target, "local_shards"):
            raise UnsupportedError(
                f'"{self.saved.name}" is a ShardedTensor in the model; load it through libckpt.dcp.Reader'
            )
        if not is_distributed(self.target):
            return self.saved, self.target.detach()
        chunks = self.target.__create_chunk_list__()
        if len(chunks) != 1 or any(placement.is_partial() for placement in self.target.placements):
            raise UnsupportedError(
                f'"{self.saved.name}" has the placements {self.target.placements} in the model, which are '
                "not one block for each rank"
            )
        return box_of(self.saved, chunks[0].offsets, chunks[0].sizes), self.target.detach().to_local()


def fill(pairs: Sequence[tuple[Tensor, Any]], progress: Callback | None = None) -> None:
    """Each pair has one shape. The caller verifies the saved tensors."""
    framework = Torch()
    direct: list[tuple[Tensor, Any]] = []
    staged: list[tuple[Tensor, Any]] = []
    for saved, target in pairs:
        if saved.nbytes:
            (direct if _has_layout_of(saved, target, framework) else staged).append((saved, target))
    done, total = 0, sum(saved.nbytes for saved, _ in pairs)
    _native.read(
        [saved for saved, _ in direct],
        [target.data_ptr() for _, target in direct],
        for_part(progress, done, total),
    )
    done += sum(saved.nbytes for saved, _ in direct)

    staging = framework.allocate(min(_STAGING_BYTES, total - done))
    for saved, target in staged:
        for ranges in _blocks(saved.shape, saved.nbytes // math.prod(saved.shape)):
            block = saved.sliced(ranges)
            _native.read([block], [staging.data_ptr()], for_part(progress, done, total))
            index = tuple(slice(first, first + count) for first, count, _ in ranges)
            (target[index] if index else target).copy_(framework.array(block, staging))
            done += block.nbytes


def _has_layout_of(saved: Tensor, target: Any, framework: Torch) -> bool:
    """Whether the saved bytes are exactly what the target's memory has to hold."""
    return bool(
        type(target) is framework.torch.Tensor
        and target.is_cpu
        and target.dtype == getattr(framework.torch, saved.dtype, None)
        and tuple(target.shape) == saved.shape
        and target.is_contiguous()
        and not (target.is_conj() or target.is_neg())
        and target.untyped_storage().nbytes() >= saved.nbytes
    )


def _blocks(shape: Sequence[int], element_size: int) -> Iterator[list[tuple[int, int, int]]]:
    """Cuts a tensor along its leading axes into blocks that fit the staging buffer."""
    if math.prod(shape) * element_size <= _STAGING_BYTES:
        yield []
        return
    rows = max(_STAGING_BYTES // (math.prod(shape[1:]) * element_size), 1)
    for first in range(0, shape[0], rows):
        for rest in _blocks(shape[1:], element_size):
            yield [(first, min(rows, shape[0] - first), 1), *rest]
