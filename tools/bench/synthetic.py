"""Inputs that no run on one small machine could write: synthetic.py KIND BYTES PATH"""

import io
import math
import sys
from collections import OrderedDict
from pathlib import Path

import torch
from safetensors.torch import save_file

PARAMETERS = 1000
TENSOR_ELEMENTS = 1 << 22


def large_file(size: int, path: Path) -> None:
    """Each tensor is a storage of its own over the same memory, so any size can be saved."""
    values = torch.randn(TENSOR_ELEMENTS).numpy()
    torch.save(
        {f"module.{index}.weight": torch.from_numpy(values) for index in range(size // values.nbytes)}, path
    )


def block_fp8(size: int, path: Path) -> None:
    """Matrices with a scale for each block of 128 by 128, as in DeepSeek-V3."""
    codes = (torch.randn(2048, 7168) * 100).clamp(-448, 448).to(torch.float8_e4m3fn)
    tensors = {}
    for index in range(size // codes.numel()):
        tensors[f"{index}.weight"] = codes.clone()
        tensors[f"{index}.weight_scale_inv"] = torch.rand(2048 // 128, 7168 // 128) / 1000
    save_file(tensors, path)


def many_tensors(count: int, path: Path) -> None:
    torch.save(
        {f"module.layers.{index // 10}.part{index % 10}.weight": torch.randn(16) for index in range(count)},
        path,
    )


def transposed(size: int, path: Path) -> None:
    side = math.isqrt(size // 4)
    torch.save({"weight": torch.rand(side, side).t()}, path)


def many_layers(count: int, size: int, path: Path) -> None:
    rows = 256
    torch.save(
        {
            "model": {
                f"layers.{index}.weight": torch.rand(rows, size // (4 * rows * count))
                for index in range(count)
            }
        },
        path,
    )


def zero_3(ranks: int, size: int, path: Path) -> None:
    """DeepSpeed's layout, with Adam state. Every rank's files have the same bytes."""
    piece = max(1, size // (12 * PARAMETERS * ranks))
    shapes = OrderedDict(
        (f"layers.{index}.weight", torch.Size([ranks, piece])) for index in range(PARAMETERS)
    )
    model = {
        "module": OrderedDict((name, torch.empty(0)) for name in shapes),
        "param_shapes": [shapes],
        "buffer_names": [],
        "shared_params": {},
        "dp_world_size": ranks,
        "mp_world_size": 1,
        "global_steps": 1,
        "skipped_steps": 0,
    }
    master, first, second = (torch.rand(piece * PARAMETERS) for _ in range(3))
    state = {0: {"step": torch.tensor(1.0), "exp_avg": first, "exp_avg_sq": second}}
    optimizer = {
        "zero_stage": 3,
        "partition_count": ranks,
        "fp32_flat_groups": [master],
        "optimizer_state_dict": {"state": state, "param_groups": [{"lr": 0.1, "params": [0]}]},
    }
    path.mkdir()
    for kind, saved in {"model": model, "optim": {"optimizer_state_dict": optimizer}}.items():
        torch.save(saved, content := io.BytesIO())
        for rank in range(ranks):
            (path / f"zero_pp_rank_{rank}_mp_rank_00_{kind}_states.pt").write_bytes(content.getbuffer())


def main(kind: str, size: int, path: Path) -> None:
    """KIND is `large`, `fp8`, `transposed`, `layers-COUNT`, `tensors-COUNT` or `ranks-COUNT`."""
    name, _, count = kind.partition("-")
    if name == "tensors":
        many_tensors(int(count), path)
    elif name == "layers":
        many_layers(int(count), size, path)
    elif name == "transposed":
        transposed(size, path)
    elif name == "fp8":
        block_fp8(size, path)
    elif name == "ranks":
        zero_3(int(count), size, path)
    else:
        large_file(size, path)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
