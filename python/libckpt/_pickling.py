"""Hands an object to the library: a pickle, and beside it the storages and lazy tensors that it refers to."""

import ctypes
import io
import pickle
import sys
from typing import Any

from . import _native
from ._building import read_storages
from ._errors import UnsupportedError
from ._frameworks import Torch
from ._lazy import LazyTensor
from ._records import Global, Record


class Pickled:
    def __init__(self, value: object) -> None:
        buffer = io.BytesIO()
        pickler = _Pickler(buffer)
        pickler.dump(value)
        self.pickle = buffer.getvalue()
        self.lazy_tensors = [tensor._node for _, tensor in pickler.lazy_tensors.values()]
        # The library reads these through their addresses, so they have to stay alive.
        self._memory = [storage for _, storage in pickler.storages.values()]
        for device in {storage.device for storage in self._memory if storage.device.type != "cpu"}:
            # Other threads do the copying, and their streams do not wait for this one's.
            getattr(sys.modules["torch"], device.type).synchronize(device)
        self.storages = [bytes_of(storage) for storage in self._memory]

    def take_snapshot(self) -> None:
        """Copies the storages, so that the caller may go on changing its tensors."""
        if self.storages:
            self._memory = read_storages(Torch(), self.storages)
            self.storages = [bytes_of(copy.untyped_storage()) for copy in self._memory]


def bytes_of(storage: Any) -> _native.Tensor:
    if storage.device.type == "cpu":
        return _native.host_memory(storage.data_ptr(), storage.nbytes())
    return bytes_through_torch(storage)


def bytes_through_torch(storage: Any) -> _native.Tensor:
    """Copies block by block, so that a GPU's tensors never have to fit into the host's memory."""
    torch = sys.modules["torch"]
    on_device = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)

    def copy(offset: int, address: int, size: int) -> None:
        block = torch.frombuffer((ctypes.c_byte * size).from_address(address), dtype=torch.uint8)
        block.copy_(on_device[offset : offset + size])

    return _native.device_memory(storage.nbytes(), copy)


class _Pickler(pickle.Pickler):
    """python/src/from_python.cpp reads what it writes."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=4)
        self.torch: Any = sys.modules.get("torch")
        self.storage_types = (
            (self.torch.storage.TypedStorage, self.torch.UntypedStorage) if self.torch else ()
        )
        # By identity, each one's position and itself.
        self.storages: dict[int, tuple[int, Any]] = {}
        self.lazy_tensors: dict[int, tuple[int, LazyTensor]] = {}

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, LazyTensor):
            return self.lazy_tensors.setdefault(id(value), (len(self.lazy_tensors), value))[0]
        return self._storage_id(value) if isinstance(value, self.storage_types) else None

    def _storage_id(self, storage: Any) -> tuple[int, type, int, str]:
        if isinstance(storage, self.torch.UntypedStorage):
            untyped, storage_class, length = storage, self.torch.UntypedStorage, storage.nbytes()
        else:
            untyped, length = storage._untyped_storage, storage._size()
            storage_class = getattr(self.torch, storage._pickle_storage_type())
        if untyped.device.type == "meta":
            raise UnsupportedError("a storage on the meta device has no values to save")
        position, _ = self.storages.setdefault(untyped._cdata, (len(self.storages), untyped))
        return position, storage_class, length, self.torch.serialization.location_tag(untyped)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Global):
            return Global, (value.module, value.name)
        if isinstance(value, Record):
            call = (
                int(value.construction),
                value.callable,
                value.arguments,
                value.keywords,
                value.state_setter,
            )
            return Record, call, value.state, iter(value.items), iter(value.entries.items())
        return NotImplemented
