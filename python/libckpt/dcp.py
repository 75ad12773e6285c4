"""Lets torch.distributed.checkpoint load from any checkpoint that libckpt opens."""

import collections
import io
import os
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner
from torch.distributed.checkpoint.storage import StorageReader

from . import _native
from ._building import loaded, tensor_of
from ._calls import Path, anchored, is_url, open_root
from ._errors import AmbiguousError, BadRequestError, UnsupportedError
from ._filling import box_of, fill
from ._frameworks import Torch
from ._native import Node
from ._records import Global, Record

__all__ = ["Reader"]

Keys = tuple[str | int, ...]


class Reader(StorageReader):
    """A storage reader for `torch.distributed.checkpoint.load`, over any file or folder that `ckpt` opens.

    Optimizer state is keyed by parameter name where the names are known, as `get_state_dict` expects it.

    Args:
        path: The checkpoint. It is opened at once.
        rename: New names for its top-level keys, such as `{"optimizer": "optim"}`. A name may have dots.
        verify: Check the CRC of each storage that this rank's shards touch, which takes reading all of it.
        **options: The keywords of `libckpt.load`, such as `tag`, `at` and `strip_prefix`.
    """

    def __init__(
        self, path: Path, *, rename: Mapping[str, str] | None = None, verify: bool = True, **options: Any
    ) -> None:
        self._rename, self._verify, self._options = dict(rename or {}), verify, options
        self._open(path)

    def _open(self, path: Path) -> None:
        self.path = anchored(path)
        root = open_root(self.path, self._options, pairs_by_name=True)
        if "optimizer_keys" not in self._options and root.source_format != "dcp":
            root.key_optimizers_by_name()
        if root.kind != "dict":
            raise UnsupportedError(
                f"{root.source}: it holds a {root.kind} and not a dict; pass weights=True or at=PATH",
                root.source,
            )
        entries = dict(root.entries())
        for key in self._rename.keys() - entries.keys():
            raise BadRequestError(
                f'{root.source}: there is no "{key}" to rename; the keys are {", ".join(list(entries)[:8])}',
                root.source,
            )
        self._nodes: dict[str, Node] = {}
        self._paths: dict[str, Keys] = {}
        for key, entry in entries.items():
            for keys, node in _leaves(entry, (self._rename.get(key, key),)):
                name = ".".join(map(str, keys))
                if name in self._nodes:
                    raise AmbiguousError(
                        f'{root.source}: two entries would have the flattened key "{name}"', root.source
                    )
                self._nodes[name], self._paths[name] = node, keys

    def reset(self, checkpoint_id: Path | None = None) -> None:
        if checkpoint_id:
            self._open(checkpoint_id)

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        return Metadata(
            {name: _metadata_of(node) for name, node in self._nodes.items()}, planner_data=self._paths
        )

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        pass

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return plan

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        return plans

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> torch.futures.Future[None]:
        parts = []
        for item in plan.items:
            node = self._nodes[item.storage_index.fqn]
            if item.type == LoadItemType.BYTE_IO:
                planner.load_bytes(item, _serialised_afresh(node))
                continue
            parts.append(box_of(tensor_of(node), item.storage_offsets, item.lengths))
            target = planner.resolve_tensor(item).detach()
            fill([(parts[-1], target)])
            planner.commit_tensor(item, target)
        if self._verify:
            _native.verify(parts)
        done: torch.futures.Future[None] = torch.futures.Future()
        done.set_result(None)
        return done

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Path) -> bool:
        return is_url(checkpoint_id) or os.path.exists(checkpoint_id)


def _leaves(node: Node, keys: Keys, above: tuple[int, ...] = ()) -> Iterator[tuple[Keys, Node]]:
    """Flattens as DCP does: every dict, and the lists that hold tensors or dicts."""
    if node.identity in above:
        raise UnsupportedError(
            f'{node.source}: "{node.path}" contains itself, so it cannot be flattened', node.source
        )
    if node.kind not in ("dict", "list"):
        yield keys, node
        return
    entries = node.entries()
    leaves = [
        leaf
        for position, (key, entry) in enumerate(entries)
        for leaf in _leaves(entry, (*keys, key if node.kind == "dict" else position), (*above, node.identity))
    ]
    is_plain_list = (
        node.kind == "list"
        and all(entry.kind != "dict" for _, entry in entries)
        and all(len(inner) == len(keys) + 1 and leaf.kind != "tensor" for inner, leaf in leaves)
    )
    yield from [(keys, node)] if is_plain_list else leaves


def _metadata_of(node: Node) -> TensorStorageMetadata | BytesStorageMetadata:
    if not node.is_plain_tensor:
        return BytesStorageMetadata()
    tensor = tensor_of(node)
    size = torch.Size(tensor.shape)
    whole = ChunkStorageMetadata(torch.Size([0] * len(size)), size)
    return TensorStorageMetadata(TensorProperties(Torch().dtype(tensor.dtype, node.path)), size, [whole])


def _serialised_afresh(node: Node) -> io.BytesIO:
    """DCP unpickles this with no restrictions, so it must not hold a file's own bytes."""
    value = loaded(node, Torch())
    pending, seen = [value], set()
    while pending:
        one = pending.pop()
        if isinstance(one, Record | Global):
            name = one.class_name if isinstance(one, Record) else one.qualified_name
            raise UnsupportedError(
                f'{node.source}: "{node.path}" holds {name}, which would have to be imported; leave that key '
                "out of the state dict, or pass safe=True",
                node.source,
            )
        if id(one) not in seen:
            seen.add(id(one))
            pending += [*dict.keys(one), *dict.values(one)] if isinstance(one, dict) else []
            pending += one if isinstance(one, list | tuple | set | frozenset) else []
            pending += [vars(one)] if isinstance(one, collections.OrderedDict | torch.Tensor) else []
    buffer = io.BytesIO()
    torch.save(value, buffer)
    buffer.seek(0)
    return buffer
