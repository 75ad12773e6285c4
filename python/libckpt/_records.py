"""Inert stand-ins for the classes, functions and objects that a file names."""

import collections
import copy
import dataclasses
import enum
import reprlib
from collections.abc import Callable
from typing import Any, NoReturn, SupportsIndex


@dataclasses.dataclass(frozen=True)
class Global:
    """The name of a class or a function in a checkpoint. It has not been imported."""

    __module__ = "libckpt"

    module: str
    name: str
    qualified_name: str
    """The name as Python 3 spells it, such as "argparse.Namespace"."""

    def __repr__(self) -> str:
        return f"Global({self.qualified_name!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Global":
        return self

    def __reduce_ex__(self, protocol: SupportsIndex) -> NoReturn:
        _refuse_pickling(self.qualified_name)


class Construction(enum.IntEnum):
    """How a pickle would build an object. The numbers are those of ckpt::Object::Construction."""

    CALL = 0
    ALLOCATE = 1
    OLD_INSTANCE = 2
    PERSISTENT_ID = 3


class Record:
    """An object of a checkpoint whose class was not imported, and whose code has not run.

    It holds the pickle's instructions for building the object, and `save` writes those back. The object's
    attributes are the record's too, as in `args.lr`. If the object is a kind of dict, `record[key]` gives its
    entries.
    """

    __module__ = "libckpt"
    __slots__ = (
        "arguments",
        "callable",
        "construction",
        "entries",
        "items",
        "keywords",
        "state",
        "state_setter",
    )

    def __init__(
        self,
        construction: int,
        callable: Any,
        arguments: Any,
        keywords: dict[str, Any] | None = None,
        state_setter: Any = None,
    ) -> None:
        self.construction = Construction(construction)
        self.callable = callable
        self.arguments = arguments
        self.keywords = keywords
        self.state_setter = state_setter
        self.items: list[Any] = []
        self.entries: dict[Any, Any] = {}
        self.state: Any = None

    @property
    def class_name(self) -> str:
        """The class, or the function that would have returned the object, such as "argparse.Namespace"."""
        return self.callable.qualified_name if isinstance(self.callable, Global) else "object"

    def __getattr__(self, name: str) -> Any:
        # A file must not supply the methods that pickle and copy look for.
        if name in Record.__slots__ or name.startswith("__"):
            raise AttributeError(name)
        for attributes in self.state, self.entries:
            if isinstance(attributes, dict) and name in attributes:
                return attributes[name]
        raise AttributeError(
            f"the saved {self.class_name} has no attribute {name!r}, and a Record has none of its methods"
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(type(self), name):
            object.__setattr__(self, name, value)
        elif name in self.entries:
            self.entries[name] = value
        elif isinstance(self.state, dict):
            self.state[name] = value
        else:
            raise AttributeError(f"the saved {self.class_name} has no attributes")

    def __getitem__(self, key: Any) -> Any:
        return self.items[key] if self.items else self.entries[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        (self.items or self.entries)[key] = value

    def __contains__(self, key: Any) -> bool:
        return key in (self.items or self.entries)

    __iter__ = None  # Python would otherwise iterate by calling __getitem__ with 0, 1, 2

    def __copy__(self) -> "Record":
        return self._filled(
            object.__new__(Record), lambda part: copy.copy(part) if isinstance(part, dict | list) else part
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> "Record":
        memo[id(self)] = twin = object.__new__(Record)
        return self._filled(twin, lambda part: copy.deepcopy(part, memo))

    def _filled(self, twin: "Record", copied: Callable[[Any], Any]) -> "Record":
        for name in Record.__slots__:
            setattr(twin, name, copied(getattr(self, name)))
        return twin

    def __reduce_ex__(self, protocol: SupportsIndex) -> NoReturn:
        _refuse_pickling(self.class_name)

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        parts = {
            "arguments": self.arguments,
            "items": self.items,
            "entries": self.entries,
            "state": self.state,
        }
        shown = (f", {name}={reprlib.repr(part)}" for name, part in parts.items() if not _is_empty(part))
        return f"Record({self.class_name!r}{''.join(shown)})"


def _refuse_pickling(name: str) -> NoReturn:
    raise TypeError(
        f"this only stands for a saved {name}, which pickle would not get back; write it with libckpt.save"
    )


def first_stand_in(value: Any) -> str | None:
    """The name of a class or a function that was not imported for this value, if there is one."""
    pending, seen = [value], {}
    while pending:
        one = pending.pop()
        if isinstance(one, Record | Global):
            return one.class_name if isinstance(one, Record) else one.qualified_name
        if id(one) not in seen:
            seen[id(one)] = one
            pending += [*dict.keys(one), *dict.values(one)] if isinstance(one, dict) else []
            pending += one if isinstance(one, list | tuple | set | frozenset | collections.deque) else []
            # A tensor and an OrderedDict may have attributes.
            pending += [vars(one)] if hasattr(one, "__dict__") else []
    return None


def _is_empty(part: object) -> bool:
    return part is None or (isinstance(part, tuple | list | dict) and not part)
