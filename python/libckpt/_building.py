"""Makes Python values of an opened checkpoint."""

from collections.abc import Iterator
from typing import Any

from . import _native
from ._errors import CorruptError
from ._frameworks import Framework, Torch, View
from ._native import Node, Tensor
from ._progress import Callback, for_part
from ._records import Global, Record
from ._reviving import revived, revived_name

# How much is read at a time on its way to another device.
_BATCH_BYTES = 256 << 20


class Builder:
    """What Node.convert() calls for the values that are not plain Python."""

    def __init__(self, with_torch: bool) -> None:
        self.with_torch = with_torch

    def name(self, module: str, name: str, qualified_name: str) -> Any:
        """A class, a function or a constant."""
        return revived_name(Global(module, name, qualified_name), self.with_torch)

    record = Record
    """Starts an object. Its items, entries and state are filled in afterwards, since they may refer to it."""

    def finish(self, record: Record) -> Any:
        return revived(record, self.with_torch)

    def tensor(self, node: Node, python_class: Any, attributes: Any, quantizer: Any) -> Any:
        """A tensor or a storage."""
        raise NotImplementedError


class _LoadedBuilder(Builder):
    def __init__(self, framework: Framework, layout: _native.Layout, storages: list[Any]) -> None:
        super().__init__(with_torch=isinstance(framework, Torch))
        self.framework, self.layout, self.storages = framework, layout, storages

    def tensor(self, node: Node, python_class: Any, attributes: Any, quantizer: Any) -> Any:
        tensor, view = tensor_of(node), None
        if tensor.has_data:
            position, offset, strides, is_conjugated, is_negated = self.layout.placement(node)
            view = View(self.storages[position], offset, strides, is_conjugated, is_negated)
        try:
            return self.framework.tensor(node, tensor, view, python_class, attributes, quantizer)
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise CorruptError(
                f'{node.source}: tensor "{node.path}" cannot be built: {error}', node.source
            ) from error


def tensor_of(node: Node) -> Tensor:
    tensor = node.tensor
    assert tensor is not None
    return tensor


def read_storages(framework: Framework, tensors: list[Tensor], progress: Callback | None = None) -> list[Any]:
    """The bytes of each tensor in new memory. They are not verified yet."""
    for tensor in tensors:
        tensor.require_readable()
    storages = [framework.allocate(tensor.nbytes) for tensor in tensors]
    _native.read(tensors, [framework.address(storage) for storage in storages], progress)
    return storages


def _batches(stored: list[tuple[Tensor, str]]) -> Iterator[list[tuple[Tensor, str]]]:
    start = size = 0
    for end, (tensor, _) in enumerate(stored, 1):
        size += tensor.nbytes
        if size >= _BATCH_BYTES or end == len(stored):
            yield stored[start:end]
            start, size = end, 0


def loaded(
    node: Node, framework: Framework, device: Any = "cpu", trim: bool = True, progress: Callback | None = None
) -> Any:
    """The node's value, read and verified. `trim` leaves out the parts of storages that it does not use."""
    layout = _native.Layout(node, trim)
    stored = layout.storages()
    storages: list[Any] = []
    done, total = 0, sum(tensor.nbytes for tensor, _ in stored)
    for batch in [stored] if device == "cpu" else _batches(stored):
        on_cpu = read_storages(framework, [tensor for tensor, _ in batch], for_part(progress, done, total))
        for storage, (tensor, saved_device) in zip(on_cpu, batch, strict=True):
            storages.append(framework.placed(storage, saved_device if device is None else device))
            done += tensor.nbytes
    _native.verify([tensor for tensor, _ in stored])
    return node.convert(_LoadedBuilder(framework, layout, storages))
