"""docs/weights-digest.md in Python. It shares nothing with the library."""

import hashlib
import re
import struct

import torch

from judge import bits

WRAPPERS = {"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_forward_module"}
LEAF = 262_144


def number(value):
    return struct.pack("<Q", value)


def text(value):
    return number(len(value.encode())) + value.encode()


def bare_names(keys):
    split = [key.split(".") for key in keys]
    split = [
        [segment for segment in segments[:-1] if segment not in WRAPPERS] + segments[-1:]
        for segments in split
    ]
    while split and all(len(segments) > 1 and segments[0] == "module" for segments in split):
        split = [segments[1:] for segments in split]
    return [".".join(segments) for segments in split]


def entries(name, value):
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from entries(f"{name}/{key}", item)
    elif isinstance(value, torch.Tensor):
        yield name, value
        if value.is_quantized and value.qscheme() == torch.per_tensor_affine:
            yield f"{name}/scale", torch.tensor(value.q_scale(), dtype=torch.float64)
            yield f"{name}/zero_point", torch.tensor(value.q_zero_point())
        elif value.is_quantized:
            yield f"{name}/scale", value.q_per_channel_scales()
            yield f"{name}/zero_point", value.q_per_channel_zero_points()
            yield f"{name}/axis", torch.tensor(value.q_per_channel_axis())


def tensor_digest(tensor):
    data = bits(tensor.int_repr() if tensor.is_quantized else tensor).numpy().tobytes()
    header = text(str(tensor.dtype).removeprefix("torch.")) + b"".join(
        map(number, [tensor.dim(), *tensor.shape])
    )
    leaves = [hashlib.sha256(data[start : start + LEAF]).digest() for start in range(0, len(data), LEAF)]
    return hashlib.sha256(header + b"".join(leaves)).digest()


def weights_digest(state_dict):
    state_dict = {
        key: value
        for key, value in state_dict.items()
        if isinstance(value, torch.Tensor) or re.search(r"\.|_extra_state$|_packed_params", key)
    }
    named = zip(bare_names(state_dict), state_dict.values(), strict=True)
    listed = sorted(
        (entry for name, value in named for entry in entries(name, value)),
        key=lambda entry: entry[0].encode(),
    )
    body = b"".join(text(name) + tensor_digest(tensor) for name, tensor in listed)
    return hashlib.sha256(text("ckpt-weights-v1") + number(len(listed)) + body).hexdigest()
