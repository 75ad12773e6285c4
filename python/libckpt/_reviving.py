"""Builds the few kinds of objects that are plain data. A file only chooses among the functions here."""

import collections
import importlib
import re
from collections.abc import Callable
from typing import Any

from ._records import Construction, Global, Record

Reviver = Callable[[Any, Record], Any]


def _counter(_: Any, record: Record) -> Any:
    (counts,) = record.arguments
    return collections.Counter(dict.copy(counts))


def _default_dict(_: Any, record: Record) -> Any:
    factories = {f"builtins.{kind.__name__}": kind for kind in (dict, float, int, list, set)}
    (factory,) = record.arguments or (None,)
    return collections.defaultdict(factory and factories[factory.qualified_name], record.entries)


def _deque(_: Any, record: Record) -> Any:
    start, longest = record.arguments or ((), None)
    if start != ():
        raise ValueError
    return collections.deque(record.items, longest)


def _slice(_: Any, record: Record) -> Any:
    if not all(isinstance(bound, int | None) for bound in record.arguments):
        raise TypeError
    return slice(*record.arguments)


def _layout(torch: Any, record: Record) -> Any:
    (name,) = record.arguments
    return {str(one): one for one in vars(torch).values() if type(one) is torch.layout}[name]


def _sparse(torch: Any, record: Record) -> Any:
    """Indices that are out of range would later read outside the tensor, so they are checked."""
    layout, parts = record.arguments
    if layout == torch.sparse_coo:
        indices, values, size, is_coalesced = (*parts, None)[:4]
        return torch.sparse_coo_tensor(
            indices, values, size, check_invariants=True, is_coalesced=is_coalesced
        )
    return torch.sparse_compressed_tensor(*parts, layout=layout, check_invariants=True)


def _parameter(torch: Any, record: Record) -> Any:
    data, requires_grad, hooks = record.arguments
    if hooks or type(data) is not torch.Tensor:
        raise ValueError
    return torch.nn.Parameter(data, requires_grad)


def _numpy_dtype(numpy: Any, record: Record) -> Any:
    """Only of numbers, truth values and text. An array of objects would be made of a file's own pointers."""
    code, (_, order, *structure) = record.arguments[0], record.state
    if not re.fullmatch(r"[<>|=][biufcSU]\d+", order + code) or structure[:3] != [None] * 3:
        raise ValueError
    return numpy.dtype(order + code)


def _elements(numpy: Any, content: str | bytes, dtype: Any) -> Any:
    if not isinstance(dtype, numpy.dtype) or isinstance(content, int):
        raise TypeError
    return numpy.frombuffer(bytearray(content.encode() if isinstance(content, str) else content), dtype)


def _numpy_array(numpy: Any, record: Record) -> Any:
    _, shape, dtype, is_column_major, content = record.state
    if record.arguments[0].qualified_name != "numpy.ndarray":
        raise ValueError
    # NumPy's own unpickling also swaps the bytes into this machine's order.
    elements = _elements(numpy, content, dtype).astype(dtype.newbyteorder("="), copy=False)
    return elements.reshape(shape, order="F" if is_column_major else "C")


def _numpy_buffer(numpy: Any, record: Record) -> Any:
    content, dtype, shape, order = record.arguments
    return _elements(numpy, content, dtype).reshape(shape, order=order)


def _numpy_scalar(numpy: Any, record: Record) -> Any:
    dtype, content = record.arguments
    return _elements(numpy, content, dtype)[0]


# By the name in the file: the package that it needs, and what builds it.
_REVIVERS: dict[str, tuple[str, Reviver]] = {
    "builtins.complex": ("builtins", lambda _, record: complex(*record.arguments)),
    "collections.Counter": ("builtins", _counter),
    "builtins.range": ("builtins", lambda _, record: range(*record.arguments)),
    "builtins.slice": ("builtins", _slice),
    "collections.defaultdict": ("builtins", _default_dict),
    "collections.deque": ("builtins", _deque),
    "torch.torch_version.TorchVersion": (
        "torch",
        lambda torch, record: torch.torch_version.TorchVersion(str.__str__(*record.arguments)),
    ),
    "torch.Size": ("torch", lambda torch, record: torch.Size(*record.arguments)),
    "torch.device": ("torch", lambda torch, record: torch.device(*record.arguments)),
    "torch.serialization._get_layout": ("torch", _layout),
    "torch._utils._rebuild_sparse_tensor": ("torch", _sparse),
    "torch._utils._rebuild_parameter": ("torch", _parameter),
    "torch._utils._rebuild_qtensor": (
        "torch",
        lambda torch, record: torch._utils._rebuild_qtensor(*record.arguments),
    ),
    "torch._utils._rebuild_nested_tensor": (
        "torch",
        lambda torch, record: torch._utils._rebuild_nested_tensor(*record.arguments),
    ),
    "numpy.dtype": ("numpy", _numpy_dtype),
}
for _core in "numpy.core", "numpy._core":
    _REVIVERS[f"{_core}.multiarray._reconstruct"] = "numpy", _numpy_array
    _REVIVERS[f"{_core}.multiarray.scalar"] = "numpy", _numpy_scalar
    _REVIVERS[f"{_core}.numeric._frombuffer"] = "numpy", _numpy_buffer


def revived(record: Record, with_torch: bool) -> Any:
    """The object itself if it is plain data in its usual form, and otherwise the record."""
    package, revive = _REVIVERS.get(record.class_name, ("", None))
    has_more = (
        (record.items and revive is not _deque)
        or (record.entries and revive is not _default_dict)
        or (record.state is not None and package != "numpy")
    )
    if (
        revive is None
        or has_more
        or record.construction > Construction.ALLOCATE
        or (package == "torch" and not with_torch)
    ):
        return record
    try:
        return revive(importlib.import_module(package), record)
    except (ArithmeticError, AttributeError, ImportError, LookupError, RuntimeError, TypeError, ValueError):
        return record


def revived_name(name: Global, with_torch: bool) -> Any:
    """A dtype or a quantization scheme of PyTorch is itself. Nothing that can be called is."""
    if not with_torch or name.module != "torch":
        return name
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        return name
    constant = vars(torch).get(name.name)
    return constant if type(constant) in (torch.dtype, torch.qscheme) else name
