"""Real PyTorch sharding at any world size in one process: ranks take turns, and nothing is communicated."""

from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItem, WriteItemType


@contextmanager
def as_rank(rank, ranks):
    dist.init_process_group("fake", rank=rank, world_size=ranks, store=dist.HashStore())
    try:
        yield
    finally:
        dist.destroy_process_group()


class Boxes(torch.Tensor):
    """A tensor that DCP saves as the given (offsets, sizes) boxes."""

    def __new__(cls, tensor, boxes):
        return tensor.as_subclass(cls)

    def __init__(self, tensor, boxes):
        self.tensor = tensor
        self.boxes = [(torch.Size(offsets), torch.Size(sizes)) for offsets, sizes in boxes]

    def __create_write_items__(self, name, _):
        properties = TensorProperties.create_from_tensor(self.tensor)
        return [
            WriteItem(
                MetadataIndex(name, offsets, index),
                WriteItemType.SHARD,
                tensor_data=TensorWriteData(
                    ChunkStorageMetadata(offsets, sizes), properties, self.tensor.shape
                ),
            )
            for index, (offsets, sizes) in enumerate(self.boxes)
        ]

    def __get_tensor_shard__(self, index):
        offsets, sizes = next(box for box in self.boxes if box[0] == index.offset)
        return self.tensor[
            tuple(slice(start, start + size) for start, size in zip(offsets, sizes, strict=True))
        ]
