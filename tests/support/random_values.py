"""Seeded random tensors and trees."""

import collections

import torch

DTYPES = [
    torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float16, torch.bfloat16,
    torch.float32, torch.float64, torch.complex64, torch.complex128,
]  # fmt: skip
NEW_DTYPES = [torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2]


def random_bits(shape, dtype):
    count = torch.Size(shape).numel() * dtype.itemsize
    return (
        torch.randint(2 if dtype == torch.bool else 256, (count,), dtype=torch.uint8)
        .view(dtype)
        .reshape(shape)
        if count
        else torch.empty(shape, dtype=dtype)
    )


def random_view(rng, tensor):
    """Permuted, sliced with steps, expanded or conjugated."""
    for _ in range(rng.randrange(3) if tensor.dim() else 0):
        dim = rng.randrange(tensor.dim())
        match rng.randrange(4):
            case 0:
                tensor = tensor.permute(rng.sample(range(tensor.dim()), tensor.dim()))
            case 1:
                tensor = tensor[(slice(None),) * dim + (slice(rng.randrange(2), None, rng.randint(1, 3)),)]
            case 2:
                tensor = tensor.unsqueeze(dim).expand(*tensor.shape[:dim], 2, *tensor.shape[dim:])
            case _:
                tensor = tensor.conj()
    return tensor


def random_tensor(rng, dtypes=DTYPES):
    shape = [rng.choice([0, 1, 2, 3, 5, 7, 8]) for _ in range(rng.randrange(5))]
    if rng.random() < 0.05:
        shape = [rng.randint(300, 700), rng.randint(300, 700)]  # several blocks
    return random_view(rng, random_bits(shape, rng.choice(dtypes)))


def random_scalar(rng):
    return rng.choice([
        None, True, False, 0, -1, 255, 256, 65536, -(2**31), 2**31, 2**63, -(2**200), 0.1, -0.0, float("inf"),
        float("nan"), "", "module.x", "ünï\n\x00çode 😀", "x" * 300, b"\x00\xff", bytearray(b"ab"), 1 + 2j,
        torch.float16, torch.Size([2, 3]), torch.device("cpu"),
    ])  # fmt: skip


def random_tree(rng, dtypes=DTYPES, depth=3, earlier=None):
    """Nested containers, with shared nodes and tensors that share storages."""
    earlier = [] if earlier is None else earlier
    kind = rng.randrange(3, 8) if depth == 3 else rng.randrange(8 if depth else 3)
    if kind == 0:
        return random_scalar(rng)
    if kind == 1 and earlier:
        shared = rng.choice(earlier)
        return random_view(rng, shared) if isinstance(shared, torch.Tensor) else shared
    if kind <= 2:
        value = random_tensor(rng, dtypes)
    else:
        items = [random_tree(rng, dtypes, depth - 1, earlier) for _ in range(rng.randrange(7))]
        keys = [rng.choice([index, f"key{index}", (index, "t"), index + 0.5]) for index in range(len(items))]
        entries = zip(keys, items, strict=True)
        value = (
            [list, tuple][kind - 3](items)
            if kind < 5
            else [dict, dict, collections.OrderedDict][kind - 5](entries)
        )
    earlier.append(value)
    return value
