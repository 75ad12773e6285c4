"""How PyTorch and NumPy each hold a checkpoint's tensors."""

import collections
import contextlib
import importlib
import mmap
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from ._errors import BadRequestError, UnsupportedError
from ._native import Node, Tensor
from ._records import Construction, Global, Record

FrameworkName = Literal["torch", "numpy"]

# Smaller storages come from the framework's own allocator.
_SMALLEST_MAPPING = 256 * 1024


class View(NamedTuple):
    """Where a tensor lies in a storage, which is an array of bytes. Offset and strides count elements."""

    storage: Any
    offset: int
    strides: Sequence[int]
    is_conjugated: bool = False
    is_negated: bool = False


def fresh_pages(size: int) -> mmap.mmap:
    """Anonymous memory. Page faults are most of a load's time, and huge pages need 500 times fewer."""
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # the kernel may lack them
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


def _called(tensor: Tensor) -> str:
    return f'tensor "{tensor.name}"'


class Torch:
    def __init__(self) -> None:
        try:
            self.torch = importlib.import_module("torch")
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                'PyTorch is not installed; install it, or pass framework="numpy"', name="torch"
            ) from error

    def dtype(self, name: str, holder: str) -> Any:
        if not hasattr(self.torch, name):
            raise UnsupportedError(f"{holder} is {name}, which needs a newer PyTorch")
        return getattr(self.torch, name)

    def allocate(self, size: int) -> Any:
        if size < _SMALLEST_MAPPING:
            return self.torch.empty(size, dtype=self.torch.uint8, device="cpu")
        return self.torch.frombuffer(fresh_pages(size), dtype=self.torch.uint8)

    def address(self, storage: Any) -> int:
        return int(storage.data_ptr())

    def placed(self, array: Any, device: Any) -> Any:
        return array.to(device)

    def array(self, tensor: Tensor, storage: Any) -> Any:
        """A row-major tensor at the start of the storage."""
        empty = self.torch.empty(0, dtype=self.dtype(tensor.dtype, _called(tensor)), device="cpu")
        return empty.set_(storage.untyped_storage(), 0, tensor.shape)

    def tensor(
        self,
        node: Node,
        tensor: Tensor,
        view: View | None,
        python_class: Any,
        attributes: Any,
        quantizer: Any,
    ) -> Any:
        if view and node.kind == "storage":
            return self._typed(tensor, view)
        result = self._plain(tensor, view, quantizer)
        if node.is_parameter:
            result = self.torch.nn.Parameter(result, node.requires_grad)
        result.requires_grad_(node.requires_grad)
        is_subclass = (
            python_class is not None and getattr(python_class, "qualified_name", "") != "torch.Tensor"
        )
        if is_subclass or not isinstance(attributes, dict | None):
            function, arguments = result.__reduce_ex__(2)
            rebuild = Global("torch._tensor", "_rebuild_from_type_v2", "torch._tensor._rebuild_from_type_v2")
            own_class = python_class or Global(
                "torch.nn.parameter", "Parameter", "torch.nn.parameter.Parameter"
            )
            return Record(Construction.CALL, rebuild, (function, own_class, arguments, attributes))
        vars(result).update(attributes or {})
        return result

    def _typed(self, tensor: Tensor, view: View) -> Any:
        storage = view.storage.untyped_storage()
        return self.torch.storage.TypedStorage(
            wrap_storage=storage, dtype=self.dtype(tensor.dtype, _called(tensor)), _internal=True
        )

    def _plain(self, tensor: Tensor, view: View | None, quantizer: Any) -> Any:
        if view is None:
            return self.torch.empty_strided(
                tensor.shape, tensor.strides, dtype=self.dtype(tensor.dtype, _called(tensor)), device="meta"
            )
        if quantizer is not None:
            place = self._typed(tensor, view), view.offset, tensor.shape, tuple(view.strides)
            return self.torch._utils._rebuild_qtensor(*place, quantizer, False, collections.OrderedDict())
        result = self.torch.empty(
            0, dtype=self.dtype(tensor.dtype, _called(tensor)), device=view.storage.device
        )
        result.set_(view.storage.untyped_storage(), view.offset, tensor.shape, view.strides)
        result = result.conj() if view.is_conjugated else result
        return self.torch._neg_view(result) if view.is_negated else result


class NumPy:
    def __init__(self) -> None:
        self.numpy = importlib.import_module("numpy")

    def dtype(self, name: str, holder: str) -> Any:
        with contextlib.suppress(TypeError):
            return self.numpy.dtype(name)
        problem = f"{holder} is {name}, which NumPy lacks"
        if not name.startswith(("bfloat", "float8")):
            raise UnsupportedError(f"{problem}; load it with PyTorch, or pass exclude=GLOB to leave it out")
        try:
            return self.numpy.dtype(getattr(importlib.import_module("ml_dtypes"), name))
        except ModuleNotFoundError:
            raise UnsupportedError(f'{problem}; install ml_dtypes, or pass dtype="float32"') from None

    def allocate(self, size: int) -> Any:
        if size < _SMALLEST_MAPPING:
            return self.numpy.empty(size, self.numpy.uint8)
        return self.numpy.frombuffer(fresh_pages(size), self.numpy.uint8)

    def address(self, storage: Any) -> int:
        return int(storage.ctypes.data)

    def placed(self, array: Any, device: Any) -> Any:
        if device != "cpu":
            raise BadRequestError(f"NumPy arrays cannot be on the device {device}")
        return array

    def array(self, tensor: Tensor, storage: Any) -> Any:
        return self.numpy.ndarray(tensor.shape, self.dtype(tensor.dtype, _called(tensor)), storage)

    def tensor(self, node: Node, tensor: Tensor, view: View | None, *_: Any) -> Any:
        """An array has no place for a tensor's class and attributes."""
        if view is None:
            raise UnsupportedError(f'tensor "{tensor.name}" is on the meta device, which NumPy lacks')
        dtype = self.dtype(tensor.dtype, _called(tensor))
        if not tensor.nbytes:
            return self.numpy.empty(tensor.shape, dtype)
        strides = [stride * dtype.itemsize for stride in view.strides]
        array = self.numpy.ndarray(tensor.shape, dtype, view.storage, view.offset * dtype.itemsize, strides)
        array = self.numpy.asarray(array.conj()) if view.is_conjugated else array
        return self.numpy.asarray(-array) if view.is_negated else array


Framework = Torch | NumPy


def require_framework(name: str) -> None:
    if name not in ("torch", "numpy"):
        raise BadRequestError(f'the framework must be "torch" or "numpy", and not {name!r}')


def framework_named(name: FrameworkName) -> Framework:
    return Torch() if name == "torch" else NumPy()
