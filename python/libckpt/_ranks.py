"""Lets the ranks that share a model's DTensors verify a checkpoint together, and fail together."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from . import _native
from ._errors import Error
from ._filling import is_distributed
from ._native import Tensor


class Ranks:
    """The ranks of the largest device mesh among the tensors. Without a DTensor, it is this process alone."""

    def __init__(self, tensors: Iterable[Any]) -> None:
        meshes = [tensor.device_mesh for tensor in tensors if is_distributed(tensor)]
        own = [mesh for mesh in meshes if mesh.get_coordinate() is not None]
        self.mesh = max(own, key=lambda mesh: mesh.size(), default=None)

    def _gather(self, value: object) -> list[Any]:
        """Every rank's value, in an order that is the same on all."""
        values = [value]
        if self.mesh is not None:
            import torch.distributed as dist

            for axis in range(self.mesh.ndim):
                gathered: list[Any] = [None] * self.mesh.size(axis)
                dist.all_gather_object(gathered, values, self.mesh.get_group(axis))
                values = [one for part in gathered for one in part]
        return values

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """If the block fails on one rank, it fails on all, so that none waits for the others."""
        try:
            yield
        except Exception as error:
            self._gather(error if isinstance(error, Error) else Error(f"another rank failed: {error!r}"))
            raise
        for failure in filter(None, self._gather(None)):
            raise failure

    def verify(self, wholes: list[Tensor], own_parts: list[Tensor]) -> None:
        """Each rank has read its own parts. A CRC covers a whole storage, so the ranks join theirs."""
        if self.mesh is None:
            _native.verify(own_parts)
            return
        with self.together():
            own = self.mesh.get_rank(), [tensor.name for tensor in wholes], _native.checked_runs(wholes)
        ranks, names, runs = zip(*self._gather(own), strict=True)
        with self.together():
            if all(one == names[0] for one in names):
                _native.verify_share(wholes, list(runs), ranks.index(own[0]))
            else:
                _native.verify(own_parts)
