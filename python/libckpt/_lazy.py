"""Tensors that are read when they are asked for."""

import math
import operator
from typing import Any

from . import _native
from ._building import Builder, loaded, read_storages, tensor_of
from ._errors import BadRequestError
from ._frameworks import FrameworkName, framework_named
from ._native import Node


class OpenFile(Builder):
    """Holds what the lazy tensors of one checkpoint need, so that closing it releases their files."""

    def __init__(self, root: Node, framework: FrameworkName, device: Any, verify: bool) -> None:
        super().__init__(with_torch=framework == "torch")
        self.framework, self.device, self.verify = framework, device, verify
        self.source, self.layout = root.source, root.source_layout
        self.nodes: list[Node] | None = []

    def tensor(self, node: Node, *_: Any) -> "LazyTensor":
        assert self.nodes is not None
        self.nodes.append(node)
        return LazyTensor(self, len(self.nodes) - 1, tensor_of(node))


class LazyTensor:
    """A tensor of a checkpoint from `open`. Nothing is read until you call `read()` or take a slice."""

    __module__ = "libckpt"

    def __init__(self, file: OpenFile, position: int, tensor: _native.Tensor) -> None:
        self._file, self._position, self._dtype_name = file, position, tensor.dtype
        self.shape: tuple[int, ...] = tensor.shape
        self.nbytes: int = tensor.nbytes

    @property
    def dtype(self) -> Any:
        """The dtype that `read()` returns, such as `torch.bfloat16`."""
        return framework_named(self._file.framework).dtype(self._dtype_name, "a tensor")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def numel(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a tensor without dimensions")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"LazyTensor({self._dtype_name}, {list(self.shape)})"

    def __reduce__(self) -> Any:
        raise TypeError("only libckpt.save() can write a LazyTensor; call read() to get its values")

    def read(self) -> Any:
        """Reads the whole tensor into new memory."""
        return self._read([]) if self._node.is_plain_tensor else self._loaded()

    def __getitem__(self, index: Any) -> Any:
        """Reads a part of the tensor. The index may have integers, slices, `...` and None."""
        ranges, picks = _ranges_for(index, self.shape)
        return self._read(ranges)[picks] if self._node.is_plain_tensor else self._loaded()[index]

    @property
    def _node(self) -> Node:
        if self._file.nodes is None:
            raise BadRequestError(
                f"{self._file.source}: the checkpoint is closed; read its tensors inside the `with` block"
            )
        return self._file.nodes[self._position]

    def _loaded(self) -> Any:
        return loaded(self._node, framework_named(self._file.framework), self._file.device)

    def _read(self, ranges: list[tuple[int, int, int]]) -> Any:
        framework = framework_named(self._file.framework)
        part = tensor_of(self._node).sliced(ranges)
        (storage,) = read_storages(framework, [part])
        if self._file.verify:
            _native.verify([part])
        return framework.placed(framework.array(part, storage), self._file.device)


def _ranges_for(index: Any, shape: tuple[int, ...]) -> tuple[list[tuple[int, int, int]], tuple[Any, ...]]:
    """The (first, count, step) to read along each axis, and the index that then drops and adds axes."""
    items = list(index) if isinstance(index, tuple) else [index]
    spare = len(shape) - sum(item is not None and item is not Ellipsis for item in items)
    ellipses = [position for position, item in enumerate(items) if item is Ellipsis]
    if spare < 0 or len(ellipses) > 1:
        raise IndexError(f"too many indices for a tensor of shape {list(shape)}")
    for position in ellipses:
        items[position : position + 1] = [slice(None)] * spare
    ranges: list[tuple[int, int, int]] = []
    for item in items:
        if item is not None:
            ranges.append(_range_for(item, shape[len(ranges)], len(ranges)))
    picks = [None if item is None else slice(None) if isinstance(item, slice) else 0 for item in items]
    return ranges, (*picks, ...)


def _range_for(item: Any, size: int, axis: int) -> tuple[int, int, int]:
    if isinstance(item, slice):
        chosen = range(size)[item]
        if chosen.step < 0:
            raise ValueError("the step of a slice must be positive")
        return chosen.start, len(chosen), min(chosen.step, max(size, 1))
    if isinstance(item, bool) or getattr(item, "ndim", 0) > 0 or not hasattr(item, "__index__"):
        raise TypeError("a LazyTensor takes integers and slices; call read() first for any other index")
    if not -size <= operator.index(item) < size:
        raise IndexError(f"index {item} is out of range for axis {axis}, which has {size} entries")
    return operator.index(item) % size, 1, 1
