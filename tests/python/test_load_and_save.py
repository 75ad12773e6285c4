"""PyTorch is the judge of `load` and `save`."""

import argparse
import collections
import copy
import enum
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch

import libckpt
from foreign import RunsCode
from judge import WRITERS, assert_same, assert_same_values, flip_bit, load
from libckpt import _pickling
from program import ROOT, ckpt, files_here
from random_values import DTYPES, NEW_DTYPES, random_bits, random_tree
from training import Net


class Colour(enum.Enum):
    RED = 1


class Marked(torch.Tensor):
    pass


def geometry(tree):
    """The strides and offsets of the tensors, and which of them share a storage."""
    tensors = [
        one for one in torch.utils._pytree.tree_leaves(tree) if isinstance(one, torch.Tensor) and one.numel()
    ]
    storages = [tensor.untyped_storage()._cdata for tensor in tensors]
    return [
        (one.stride(), one.storage_offset(), storages.index(storages[at])) for at, one in enumerate(tensors)
    ]


@pytest.mark.parametrize("seed", range(40))
def test_a_random_tree_goes_both_ways(seed):
    torch.manual_seed(seed)
    tree = random_tree(random.Random(seed))
    WRITERS["legacy" if seed % 4 == 0 else "zip"](tree, "theirs.pt")
    want = load("theirs.pt", weights_only=False)
    libckpt.save(tree, "ours.pt")
    for got in libckpt.load("theirs.pt"), load("ours.pt", weights_only=False):
        assert_same(want, got)
        assert geometry(want) == geometry(got)


def unusual_values():
    tagged = torch.nn.Parameter(torch.randn(3), requires_grad=False)
    tagged.note = "frozen"
    plain = torch.randn(2)
    plain.note = [1]
    loop = [1]
    loop.append(loop)
    matrix = torch.randn(4, 3).relu()
    return {
        "dtypes": [random_bits((3, 2), dtype) for dtype in DTYPES + NEW_DTYPES],
        "state": Net().state_dict(keep_vars=True),
        "attributes": [tagged, plain],
        "meta": torch.empty(3, 2, device="meta").t(),
        "negated": torch.randn(3, dtype=torch.complex64).conj().imag,
        "sparse": [matrix.to_sparse(), matrix.to_sparse_csr(), torch.nn.Parameter(matrix.to_sparse())],
        "quantized": [
            torch.quantize_per_tensor(matrix, 0.1, 3, torch.quint8),
            torch.quantize_per_channel(matrix, torch.rand(4) + 0.1, torch.arange(4), 0, torch.qint8),
        ],
        "plain": [collections.Counter("abb"), {1, "a"}, torch.per_tensor_affine, torch.strided, loop],
        "numpy": [
            np.arange(6, dtype=">i2").reshape(2, 3).T,
            np.float32(1.5),
            np.array(["ab"]),
            np.zeros((0, 2)),
        ],
    }


def test_all_that_pytorch_loads_safely_and_numpy_arrays_come_back_as_themselves():
    torch.save(values := unusual_values(), "theirs.pt")
    want = load("theirs.pt", weights_only=False)
    assert_same(want, libckpt.load("theirs.pt"))
    libckpt.save(values, "ours.pt")
    assert_same(want, load("ours.pt", weights_only=False))


def test_unknown_objects_are_inert_and_are_written_back():
    arguments = argparse.Namespace(lr=0.1, colour=Colour.RED, path=Path("a"))
    arguments.itself = arguments
    known = {"args": arguments, "model": Net(), "class": Net, "marked": torch.ones(2).as_subclass(Marked)}
    known["counts"] = collections.defaultdict(Net, a=[1])
    torch.save(known | {"trap": RunsCode("touch ran")}, "in.pt")
    got = libckpt.load("in.pt")
    assert got.pop("trap").arguments == ("touch ran",)
    assert not Path("ran").exists()
    assert all(isinstance(value, libckpt.Record | libckpt.Global) for value in got.values())
    assert (got["args"].class_name, got["args"].lr, got["counts"]["a"]) == ("argparse.Namespace", 0.1, [1])
    assert "lr" in repr(got["args"])

    got["args"].lr = arguments.lr = 0.5
    libckpt.save(copy.deepcopy(got), "out.pt")
    back = load("out.pt", weights_only=False)
    assert_same(known["model"].state_dict(), back.pop("model").state_dict())
    assert back["args"].colour is Colour.RED
    assert_same({key: known[key] for key in back}, back)


def test_an_array_of_objects_and_a_sparse_tensor_that_points_outside_stay_records():
    outside = torch.sparse_coo_tensor([[9]], [1.0], (2,), check_invariants=False)
    torch.save([np.array([{}, 1], dtype=object), outside], "in.pt")
    assert [type(value) for value in libckpt.load("in.pt")] == [libckpt.Record] * 2


@pytest.mark.parametrize("run", ["samples/fsdp-step-3", "tests/recorded/stage3"])
def test_a_folder_of_shards_loads_as_consolidate_writes_it(run):
    ckpt("consolidate", ROOT / run, "full.pt")
    assert_same(load("full.pt"), libckpt.load(ROOT / run))


def test_the_options_choose_and_change():
    weights = {"module.a": torch.randn(3), "module.b": torch.arange(3)}
    torch.save({"state": {"model": weights}, "epoch": 3}, "in.pt")
    assert_same(weights, libckpt.load("in.pt", at="state/model"))
    want = {"a": weights["module.a"].bfloat16(), "b": weights["module.b"]}
    assert_same(want, libckpt.load("in.pt", weights=True, strip_prefix=True, dtype=torch.bfloat16))
    assert list(libckpt.load("in.pt", weights=True, exclude=["b"])) == ["module.a"]
    assert libckpt.load("in.pt", weights=True, device="meta")["module.a"].is_meta
    with pytest.raises(TypeError, match="map_location"):
        libckpt.load("in.pt", map_location="cpu")


def test_a_parameter_list_may_be_given_directly():
    model = Net()
    optimizer = torch.optim.Adam(list(model.parameters())[::-1])
    model(torch.randn(2, 7)).sum().backward()
    optimizer.step()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "in.pt")
    names = [name for name, _ in model.named_parameters()][::-1]
    state = libckpt.load("in.pt", params=[names], optimizer_keys="name")["optimizer"]["state"]
    assert_same_values(optimizer.state[model.stem.weight], state["stem.weight"])


def test_tensors_from_a_gpu_load_on_the_cpu_and_are_saved_block_by_block(monkeypatch):
    tensors = {"big": torch.randn(700, 700), "small": torch.randn(3)}
    with monkeypatch.context() as patch:
        patch.setattr(_pickling, "bytes_of", _pickling.bytes_through_torch)
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:1")
        libckpt.save(tensors, "gpu.pt")
    assert {tensor.device for tensor in libckpt.inspect("gpu.pt").tensors} == {"cuda:1"}
    assert_same(tensors, load("gpu.pt", map_location="cpu"))
    assert_same(tensors, libckpt.load("gpu.pt"))


def test_damage_is_found_where_pytorch_does_not_look():
    torch.save({"weight": (weight := torch.randn(500, 500))}, "in.pt")
    flip_bit("in.pt", weight)
    with pytest.raises(libckpt.CorruptError, match=r'"weight".*CRC.*libckpt\.recover\(\)'):
        libckpt.load("in.pt")


def test_numpy_needs_no_pytorch():
    matrix = torch.randn(3, 4)
    torch.save({"t": matrix.t(), "row": matrix[1], "half": matrix.bfloat16(), "size": matrix.shape}, "in.pt")
    script = """if True:
        import pickle, sys
        sys.modules["torch"] = None
        import libckpt
        got = libckpt.load("in.pt", framework="numpy")
        libckpt.save({"row": got["row"]}, "out.safetensors")
        with libckpt.open("in.pt", framework="numpy") as lazy:
            sys.stdout.buffer.write(pickle.dumps([got["t"], got["half"], lazy["t"][1:, 2]]))
    """
    environment = os.environ | {"PYTHONPATH": str(ROOT / "build/python")}
    transposed, half, part = pickle.loads(
        subprocess.check_output([sys.executable, "-c", script], env=environment)
    )
    assert_same(matrix.numpy().T, transposed)
    assert_same(matrix.numpy().astype(ml_dtypes.bfloat16), half)
    assert_same(matrix.numpy().T[1:, 2], part)
    assert_same({"row": matrix[1]}, safetensors.torch.load_file("out.safetensors"))


@pytest.mark.parametrize(
    "names",
    [["a.weight", "b"], ["ema.w", "model.w"], ["step", "epoch"], ["optimizer.state.0.exp_avg", "w"], []],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_safetensors_gets_every_tensor_whatever_its_name(names, dtype):
    tensors = {name: torch.ones([2] * index, dtype=dtype) for index, name in enumerate(names)}
    libckpt.save(tensors, "out.safetensors")
    assert_same_values(tensors, safetensors.torch.load_file("out.safetensors"))
    assert_same_values(tensors, dict(libckpt.load("out.safetensors")))


def test_a_failed_save_leaves_the_old_file():
    for name in "out.pt", "out.safetensors":
        libckpt.save({"a": torch.zeros(2)}, name)
        libckpt.save({"a": torch.ones(2)}, name)
    before = files_here()
    with pytest.raises(libckpt.BadRequestError, match="epoch"):
        libckpt.save({"a": torch.ones(2), "epoch": 1}, "out.safetensors")
    with pytest.raises(TypeError, match="pickle"):
        libckpt.save({"a": (one for one in ())}, "out.pt")
    assert files_here() == before
    assert load("out.pt")["a"].tolist() == [1, 1]


def test_a_background_save_has_the_values_of_its_start_and_the_last_one_wins():
    weight = torch.zeros(1000, 1000)
    futures = []
    for step in range(5):
        futures.append(
            libckpt.save({"weight": weight, "tied": weight.t()}, f"{step % 2}.pt", background=True)
        )
        weight += 1
    assert [future.result() for future in futures] == [None] * 5
    assert [load(f"{number}.pt")["tied"].unique().tolist() for number in (0, 1)] == [[4], [3]]


def test_a_failed_background_save_is_logged_and_in_its_future(caplog):
    saving = libckpt.save({"step": 1}, "out.safetensors", background=True)
    with pytest.raises(libckpt.Error):
        saving.result()
    assert "out.safetensors in the background failed" in caplog.text


def test_the_standard_containers_come_back_as_themselves():
    saved = [
        collections.defaultdict(int, a=1),
        collections.defaultdict(None, b=2),
        collections.deque([1, 2], 5),
        collections.deque([3]),
        range(1, 9, 2),
        slice(None, 3),
        torch.__version__,
    ]
    torch.save(saved, "in.pt")
    assert repr(libckpt.load("in.pt")) == repr(saved)


def test_a_record_can_be_copied_but_not_pickled():
    torch.save({"args": argparse.Namespace(sizes=[1])}, "in.pt")
    loaded = libckpt.load("in.pt")
    copy.deepcopy(loaded)["args"].sizes.append(2)
    copy.copy(loaded["args"]).sizes = [3]
    assert loaded["args"].sizes == [1]
    with pytest.raises(TypeError, match=r"libckpt\.save"):
        torch.save(loaded, "out.pt")


def test_saving_writes_through_a_link():
    os.symlink("target", "last.safetensors")
    libckpt.save({"a": torch.ones(2)}, "last.safetensors")
    assert os.path.islink("last.safetensors")
    assert safetensors.torch.load_file("target")["a"].tolist() == [1, 1]
