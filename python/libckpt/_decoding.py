"""Turns a command's JSON into its result class."""

import dataclasses
import functools
import types
import typing
from typing import Any, TypeVar

Decoded = TypeVar("Decoded")

_fields_of = functools.cache(typing.get_type_hints)


def decoded(kind: type[Decoded], value: Any) -> Decoded:
    return typing.cast(Decoded, _decoded(kind, value))


def _decoded(kind: Any, value: Any) -> Any:
    origin, parameters = typing.get_origin(kind), typing.get_args(kind)
    if value is None:
        return None
    if origin in (types.UnionType, typing.Union):
        return _decoded(parameters[0], value)
    if origin is list:
        return [_decoded(parameters[0], item) for item in value]
    if origin is dict:
        return {key: _decoded(parameters[1], item) for key, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        # A field is None where the JSON leaves it out, and has a trailing _ where its name is a keyword.
        return kind(
            **{
                name: _decoded(field, value.get(name.removesuffix("_")))
                for name, field in _fields_of(kind).items()
            }
        )
    return float(value) if kind is float else value  # JSON spells "nan" and "inf" as strings
