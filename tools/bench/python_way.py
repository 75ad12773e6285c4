"""The snippets that people use without ckpt: python_way.py JOB PATH..."""

import hashlib
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save


def strip(source: str, target: str) -> None:
    weights = torch.load(source, weights_only=True)
    torch.save({key.removeprefix("module."): tensor for key, tensor in weights.items()}, target)


def synced(source: str, target: str) -> None:
    strip(source, target)
    os.sync()


def safetensors(source: str, target: str) -> None:
    save_file(torch.load(source, weights_only=True), target)


def scale(source: str, target: str) -> None:
    """Not timed: makes a file in which every tensor differs."""
    torch.save(
        {key: tensor * 1.01 + 1e-4 for key, tensor in torch.load(source, weights_only=True).items()}, target
    )


def new_head(source: str, target: str) -> None:
    """Not timed: makes the state dict of a model whose last layer has 10 outputs."""
    weights = {
        key.removeprefix("module."): tensor for key, tensor in torch.load(source, weights_only=True).items()
    }
    torch.save(weights | {key: weights[key][:10].clone() for key in list(weights)[-2:]}, target)


def transfer(source: str, new: str, target: str) -> None:
    fresh = torch.load(new, weights_only=True)
    for key, tensor in torch.load(source, weights_only=True).items():
        if fresh[name := key.removeprefix("module.")].shape == tensor.shape:
            fresh[name] = tensor
    torch.save(fresh, target)


def average(source: str, target: str) -> None:
    """As timm's avg_checkpoints.py does, which is not in its package: its loader, and float64 sums."""
    from timm.models import load_state_dict

    start = time.perf_counter()
    paths = sorted(Path(source).glob("checkpoint-*"))
    sums: dict[str, torch.Tensor] = {}
    for path in paths:
        for key, tensor in load_state_dict(str(path)).items():
            sums[key] = sums[key].add_(tensor.double()) if key in sums else tensor.double()
    torch.save({key: (total / len(paths)).float() for key, total in sums.items()}, target)
    print(
        f"took {time.perf_counter() - start} s", file=sys.stderr
    )  # the first such line counts, so the import does not


def cast(source: str, target: str) -> None:
    torch.save(
        {key: tensor.bfloat16() for key, tensor in torch.load(source, weights_only=True).items()}, target
    )


def consolidate(source: str, target: str) -> None:
    dcp_to_torch_save(source, target)


def universal(source: str, target: str) -> None:
    os.environ["DS_ACCELERATOR"] = "cpu"
    from deepspeed.checkpoint import ds_to_universal

    tag = Path(source, Path(source, "latest").read_text())
    sys.argv[1:] = [f"--input_folder={tag}", f"--output_folder={target}/universal", "--inject_missing_state"]
    ds_to_universal.main(ds_to_universal.parse_arguments())


def resave(source: str, target: str) -> None:
    from transformers import LlamaForCausalLM

    start = time.perf_counter()
    LlamaForCausalLM.from_pretrained(source).save_pretrained(target)
    print(f"took {time.perf_counter() - start} s", file=sys.stderr)


def merge(base: str, adapter: str, target: str) -> None:
    from peft import PeftModel
    from transformers import LlamaForCausalLM

    start = time.perf_counter()
    model = PeftModel.from_pretrained(LlamaForCausalLM.from_pretrained(base), adapter)
    model.merge_and_unload().save_pretrained(target)
    print(f"took {time.perf_counter() - start} s", file=sys.stderr)


def inspect(source: str) -> None:
    torch.load(source, weights_only=True, mmap=True)


def statistics(source: str) -> None:
    for key, tensor in torch.load(source, weights_only=True).items():
        print(key, tensor.aminmax(), torch.std_mean(tensor), tensor.count_nonzero())


def distance(first: str, second: str) -> None:
    one, other = torch.load(first, weights_only=True), torch.load(second, weights_only=True)
    print({key: (one[key] - other[key]).norm() / one[key].norm() for key in one})


def sha256(source: str) -> None:
    with open(source, "rb") as file:
        print(hashlib.file_digest(file, "sha256").hexdigest())


def diff(first: str, second: str) -> None:
    one, other = torch.load(first, weights_only=True), torch.load(second, weights_only=True)
    print([key for key in one if not torch.equal(one[key], other[key])])


def check(source: str) -> None:
    print(
        [key for key, tensor in torch.load(source, weights_only=True).items() if not tensor.isfinite().all()]
    )


def digest(source: str) -> None:
    total = hashlib.sha256()
    for key, tensor in sorted(torch.load(source, weights_only=True).items()):
        total.update(key.encode())
        total.update(tensor.numpy().data)
    print(total.hexdigest())


def verify_one_tensor(source: str) -> None:
    """Not timed: PyTorch has to agree with what ckpt made of the one large tensor."""
    tensor = torch.load(source, weights_only=True, mmap=True)["weight"]
    step = 1 << 24
    for start in range(0, len(tensor), step):
        if not torch.equal(tensor[start : start + step], torch.arange(start, min(start + step, len(tensor)))):
            sys.exit(f"{source} is wrong after element {start}")


JOBS: dict[str, Callable[..., None]] = {
    job.__name__: job
    for job in (
        strip,
        synced,
        safetensors,
        cast,
        scale,
        new_head,
        transfer,
        average,
        consolidate,
        universal,
        resave,
        merge,
        inspect,
        statistics,
        diff,
        distance,
        check,
        sha256,
        digest,
        verify_one_tensor,
    )
}

if __name__ == "__main__":
    start = time.perf_counter()
    JOBS[sys.argv[1]](*sys.argv[2:])
    print(f"took {time.perf_counter() - start} s", file=sys.stderr)
