"""Writes the tar form of torch.save, which PyTorch still reads and no longer writes."""

import io
import pickle
import struct
import tarfile

import torch


def save_as_tar(weights, path):
    """`weights` is a dict of contiguous float32 tensors."""
    count = pickle.dumps(len(weights), 2)
    storages, tensors, keys = count, count, {}
    for index, tensor in enumerate(weights.values()):
        keys[id(tensor)] = 100 + index
        storages += pickle.dumps((index, "cpu", torch.FloatStorage), 2)
        storages += struct.pack("<q", tensor.numel()) + tensor.numpy().tobytes()
        tensors += pickle.dumps((100 + index, index, torch.FloatTensor), 2)
        tensors += struct.pack(
            f"<i4x{2 * tensor.dim() + 1}q", tensor.dim(), *tensor.shape, *tensor.stride(), 0
        )

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return str(keys[id(value)]) if id(value) in keys else None

    Pickler(saved := io.BytesIO(), 2).dump(weights)
    members = {"pickle": saved.getvalue(), "tensors": tensors, "storages": storages + pickle.dumps([], 2)}
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
