"""Lets torch.distributed.checkpoint load from any checkpoint that libckpt opens."""

import collections
import io
import os
import re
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
from ._calls import Path, anchored, is_url, open_root, warn
from ._errors import AmbiguousError, BadRequestError, UnsupportedError
from ._filling import box_of, fill
from ._frameworks import Torch
from ._native import Node
from ._records import first_stand_in

__all__ = ["Reader"]

Keys = tuple[str | int, ...]
# The counts of a Counter, such as the milestones of MultiStepLR, have no nodes of their own.
Leaf = Node | int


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
        self._has_guessed_names = False
        if "optimizer_keys" not in self._options and root.source_format != "dcp":
            try:
                self._has_guessed_names = root.key_optimizers_by_name()
            except (AmbiguousError, BadRequestError, UnsupportedError) as error:
                warn(f"only the entries beside the optimizer can be loaded by name: {error}")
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
        self._nodes: dict[str, Leaf] = {}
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
        if self._has_guessed_names:
            self._require_order_as_guessed(getattr(planner, "state_dict", {}))
        parts = []
        for item in plan.items:
            node = self._nodes[item.storage_index.fqn]
            if item.type == LoadItemType.BYTE_IO or isinstance(node, int):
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

    def _require_order_as_guessed(self, wanted: Mapping[str, Any]) -> None:
        """If the live optimizer is not in the model's order, the saved one probably was not either."""
        for name, own in wanted.items():
            node = self._nodes.get(name)
            is_list = re.search(r"param_groups\.\d+\.params$", name)
            if is_list and isinstance(node, Node) and loaded(node, Torch()) != own:
                raise AmbiguousError(
                    f"{node.source}: the saved optimizer does not name its parameters, and this one does not "
                    "have them in the model's order; pass params=[[name, ...], ...] with the names in each "
                    "saved group",
                    node.source,
                )

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Path) -> bool:
        return is_url(checkpoint_id) or os.path.exists(checkpoint_id)


def _leaves(node: Node, keys: Keys, above: tuple[int, ...] = ()) -> Iterator[tuple[Keys, Leaf]]:
    """Flattens as DCP does: every dict, and the lists that hold tensors or dicts."""
    if node.identity in above:
        raise UnsupportedError(
            f'{node.source}: "{node.path}" contains itself, so it cannot be flattened', node.source
        )
    counts = loaded(node, Torch()) if node.is_counter else None
    if isinstance(counts, collections.Counter) and all(type(count) is int for count in counts.values()):
        yield from (((*keys, str(key)), count) for key, count in counts.items())
        return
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
        and all(
            len(inner) == len(keys) + 1 and getattr(leaf, "kind", None) != "tensor" for inner, leaf in leaves
        )
    )
    yield from [(keys, node)] if is_plain_list else leaves


def _metadata_of(node: Leaf) -> TensorStorageMetadata | BytesStorageMetadata:
    if isinstance(node, int) or not node.is_plain_tensor:
        return BytesStorageMetadata()
    tensor = tensor_of(node)
    size = torch.Size(tensor.shape)
    whole = ChunkStorageMetadata(torch.Size([0] * len(size)), size)
    return TensorStorageMetadata(TensorProperties(Torch().dtype(tensor.dtype, node.path)), size, [whole])


def _serialised_afresh(node: Leaf) -> io.BytesIO:
    """DCP unpickles this with no restrictions, so it must not hold a file's own bytes."""
    value = node if isinstance(node, int) else loaded(node, Torch())
    if isinstance(node, Node) and (name := first_stand_in(value)):
        raise UnsupportedError(
            f'{node.source}: "{node.path}" holds {name}, which would have to be imported; leave that key '
            "out of the state dict, or pass safe=True",
            node.source,
        )
    buffer = io.BytesIO()
    torch.save(value, buffer)
    buffer.seek(0)
    return buffer
