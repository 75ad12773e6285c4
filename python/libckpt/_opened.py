"""The top of the tree that `open` returns: the checkpoint's own dict or list, which can also be closed."""

import collections
import itertools
from collections.abc import Iterator
from typing import Any

from ._errors import UnsupportedError
from ._lazy import LazyTensor, OpenFile
from ._records import Record

_MOST_ENTRIES_SHOWN = 12
_MOST_LEVELS_SHOWN = 3


class Opened:
    __slots__ = ()
    _file: OpenFile

    def close(self) -> None:
        """Releases the checkpoint's files. Its lazy tensors can no longer be read."""
        self._file.nodes = None

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        nodes = self._file.nodes
        state = "closed" if nodes is None else f"{len(nodes)} tensor{'s' * (len(nodes) != 1)}"
        return "\n".join([f"{self._file.source}: {self._file.layout}, {state}", *_outline(self, 1)])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Notebooks would otherwise show a dict in full."""
        printer.text(repr(self))


def _outline(value: Any, level: int) -> Iterator[str]:
    indent = "  " * level
    if not isinstance(value, dict | list | tuple):
        yield indent + (LazyTensor if isinstance(value, LazyTensor) else Record).__repr__(value)
        return
    entries = dict.items(value) if isinstance(value, dict) else enumerate(value)
    for key, entry in itertools.islice(entries, _MOST_ENTRIES_SHOWN):
        label = f"{indent}{repr(key)[1:-1] if isinstance(key, str) else repr(key)}:"
        if not isinstance(entry, dict | list) or not entry:
            yield f"{label} {entry!r:.100}"
        elif level < _MOST_LEVELS_SHOWN:
            yield label
            yield from _outline(entry, level + 1)
        else:
            yield f"{label} {type(entry).__name__} of {len(entry)}"
    if len(value) > _MOST_ENTRIES_SHOWN:
        yield f"{indent}... and {len(value) - _MOST_ENTRIES_SHOWN} more"


# Each one is copied and saved as the plain type that it extends.


class OpenedDict(Opened, dict[Any, Any]):
    __slots__ = ("_file",)

    def __reduce__(self) -> Any:
        return dict, (), None, None, iter(self.items())


class OpenedOrderedDict(Opened, collections.OrderedDict[Any, Any]):
    __slots__ = ("_file",)

    def __reduce__(self) -> Any:
        return collections.OrderedDict, (), vars(self) or None, None, iter(self.items())

    def copy(self) -> Any:
        return collections.OrderedDict(self)


class OpenedList(Opened, list[Any]):
    __slots__ = ("_file",)

    def __reduce__(self) -> Any:
        return list, (), None, iter(self)


class OpenedTuple(Opened, tuple[Any, ...]):
    def __reduce__(self) -> Any:
        return tuple, (tuple(self),)


class OpenedRecord(Opened, Record):
    __slots__ = ("_file",)


class OpenedTensor(Opened, LazyTensor):
    pass


def opened(root: Any, file: OpenFile) -> Any:
    result: Any
    if isinstance(root, LazyTensor | Record):
        result = object.__new__(OpenedTensor if isinstance(root, LazyTensor) else OpenedRecord)
        for name in vars(root) if isinstance(root, LazyTensor) else Record.__slots__:
            setattr(result, name, getattr(root, name))
    elif isinstance(root, collections.OrderedDict):
        result = OpenedOrderedDict(dict.items(root))
        vars(result).update(vars(root))
    elif isinstance(root, dict | list | tuple):
        result = (
            OpenedDict if isinstance(root, dict) else OpenedList if isinstance(root, list) else OpenedTuple
        )(root)
    else:
        raise UnsupportedError(
            f"{file.source}: it holds only a value of type {type(root).__name__}; call load() to get it",
            file.source,
        )
    result._file = file
    return result
