"""The bindings in python/src. They are private to the package."""

from collections.abc import Callable, Sequence
from typing import Any, TypedDict, type_check_only

from ._errors import Error

version: str

_Progress = Callable[[int, int], object] | None
# Whether the answer is yes, the JSON, each note with whether it is a warning, and the errors that were
# passed over.
Outcome = tuple[bool, str, list[tuple[bool, str]], list[Error]]

@type_check_only
class Argument(TypedDict):
    name: str
    value_name: str
    help: str
    choices: list[str]
    is_flag: bool
    is_repeated: bool
    may_be_left_out: bool

class Tensor:
    """Elements that can be read."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    strides: list[int]
    nbytes: int
    has_data: bool
    def require_readable(self) -> None: ...
    def sliced(self, ranges: Sequence[tuple[int, int, int]], /) -> Tensor: ...
    def equal_to(self, other: Tensor, /) -> Tensor:
        """The same tensor, whose reading fails if the other has different values."""

class Node:
    """A value of an opened checkpoint."""

    kind: str
    path: str
    identity: int
    tensor: Tensor | None
    is_plain_tensor: bool
    is_parameter: bool
    requires_grad: bool
    versions: Node | None
    is_counter: bool
    source: str
    source_format: str
    source_layout: str
    is_from_one_file: bool
    def entries(self) -> list[tuple[str, Node]]: ...
    def convert(self, builder: object, /) -> Any: ...
    def weights(self, at: str, own_keys: Sequence[str], /) -> Node: ...
    def optimizer(
        self, model_at: str, optimizer_at: str, /
    ) -> tuple[list[tuple[Node, list[tuple[str, Node]]]], list[str]]:
        """Each group's settings with its parameters' names and states, and the guessed names."""
    def key_optimizers_by_name(self) -> bool: ...

class Layout:
    """The storages that the tensors at or below a node need."""

    def __init__(self, node: Node, trim: bool, /) -> None: ...
    def storages(self) -> list[tuple[Tensor, str]]:
        """Each one's content, and the device that it was saved from."""
    def placement(self, node: Node, /) -> tuple[int, int, list[int], bool, bool]:
        """The position of a tensor's storage, and the other fields of its View."""

def describe_commands() -> dict[str, tuple[str, list[Argument]]]: ...
def run(words: list[bytes], progress: _Progress, /) -> Outcome: ...
def open(words: list[bytes], pairs_by_name: bool, progress: _Progress, /) -> tuple[Node, Outcome]: ...
def save(
    words: list[bytes],
    pickle: bytes,
    storages: list[Tensor],
    lazy_tensors: list[Node],
    progress: _Progress,
    /,
) -> Outcome: ...
def host_memory(address: int, size: int, /) -> Tensor: ...
def device_memory(size: int, copy: Callable[[int, int, int], None], /) -> Tensor: ...
def read(tensors: list[Tensor], addresses: list[int], progress: _Progress, /) -> None: ...
def read_and_discard(tensors: list[Tensor], progress: _Progress, /) -> None: ...
def verify(tensors: list[Tensor], /) -> None: ...
def checked_runs(tensors: list[Tensor], /) -> bytes: ...
def verify_share(tensors: list[Tensor], runs: list[bytes], rank: int, /) -> None: ...
def positions_of(saved: list[str], own: list[str], /) -> list[int | None]: ...
def is_moment_name(name: str, /) -> bool: ...
