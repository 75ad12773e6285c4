"""From the same weights and data, our trainer and Python's DistributedDataParallel take the same steps."""

import subprocess
from functools import partial

import pytest
import torch

import python_trainer
from configs import CONVNET, MLP, SGD, TRANSFORMER, config_for, write_data, written
from judge import assert_same, assert_same_values, load
from program import BINARY, ROOT, ckpt, ckpt_json
from training import run_on_ranks

STEPS = 20
COSINE = {"name": "cosine", "start_value": 0.1, "end_value": 0.01}
CASES = {
    "sgd": {},
    "sgd-convnet": {"model": CONVNET, "optimizer": SGD | {"nesterov": True}},
    "sgd-batchnorm": {
        "model": MLP | {"use_batchnorm": True},
        "distributed": {"broadcast_buffers": "forward_pass"},
    },
    "sgd-transformer": {"model": TRANSFORMER, "optimizer": SGD | {"lr": 0.005}},
    "sgd-scheduled": {"optimizer": SGD | {"param_schedulers": {"lr": COSINE, "weight_decay": COSINE}}},
    "sgd-unused": {"model": MLP | {"unused_dim": 3}, "distributed": {"find_unused_parameters": True}},
    "sgd-accumulated": {
        "simulated_global_batchsize": 36,
        "loss": {"name": "label_smoothing_cross_entropy", "smoothing_param": 0.1},
    },
    "clipped-ema": {"clip_grad_norm": 0.3, "hooks": [{"name": "ema_model_weights", "decay": 0.9}]},
    "adam": {"optimizer": {"name": "adam", "lr": 0.001, "weight_decay": 0.01, "amsgrad": True}},
    "adamw": {"model": CONVNET, "optimizer": {"name": "adamw", "lr": 0.001, "betas": [0.8, 0.9]}},
    "rmsprop": {"optimizer": {"name": "rmsprop", "lr": 0.001, "momentum": 0.5, "centered": True}},
}


def relative_distance(want, got):
    """Over all tensors together; the keys must be the same."""
    assert want.keys() == got.keys()
    one, other = (torch.cat([side[key].double().flatten() for key in want]) for side in (want, got))
    return ((one - other).norm() / one.norm()).item()


def moments(checkpoint):
    return {
        (index, name): tensor
        for index, state in checkpoint["optimizer"]["state"].items()
        for name, tensor in state.items()
        if name != "step"
    }


def ours(config, source, steps, ranks, folder="ours"):
    ckpt("train", written(config), "--nproc", ranks, "--resume", source, "--steps", steps, "--out", folder)
    return load(f"{folder}/last.pt")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("python")
    write_data(folder)
    jobs = {2: [], 3: []}
    for name, changes in CASES.items():
        config, start = config_for(folder, **changes), folder / f"{name}-start.pt"
        torch.save({"model": python_trainer.make_model(config).state_dict()}, start)
        half = folder / f"{name}-our-half"
        ckpt(
            "train",
            written(config, folder / "config.json"),
            "--nproc",
            2,
            "--resume",
            start,
            "--steps",
            STEPS // 2,
            "--out",
            half,
        )
        jobs[2].append(
            partial(python_trainer.train, config, half / "last.pt", STEPS // 2, f"{name}-from-ours.pt")
        )
        jobs[2].append(partial(python_trainer.train, config, start, STEPS // 2, f"{name}-half.pt"))
        for ranks, of_ranks in jobs.items():
            of_ranks.append(partial(python_trainer.train, config, start, STEPS, f"{name}-{ranks}.pt"))
    for ranks, of_ranks in jobs.items():
        run_on_ranks(ranks, folder, *of_ranks)
    return folder


def assert_matches(want, got, is_exact):
    if is_exact:
        assert_same(want["model"], got["model"])
        assert_same_values(moments(want), moments(got))
    assert relative_distance(want["model"], got["model"]) < 1e-6
    assert relative_distance(moments(want), moments(got)) < 1e-5


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("name", CASES)
def test_20_steps_match(runs, name, ranks):
    got = ours(config_for(runs, **CASES[name]), runs / f"{name}-start.pt", STEPS, ranks)
    want = load(runs / f"{name}-{ranks}.pt")
    assert_matches(want, got, is_exact=ranks == 2 and name.startswith("sgd"))
    assert "ema" not in got or relative_distance(want["ema"], got["ema"]) < 1e-6


@pytest.mark.parametrize("name", CASES)
def test_each_resumes_from_the_others_checkpoint(runs, name):
    want = load(runs / f"{name}-2.pt")
    assert_matches(want, load(runs / f"{name}-from-ours.pt"), name.startswith("sgd"))
    assert_matches(
        want,
        ours(config_for(runs, **CASES[name]), runs / f"{name}-half.pt", STEPS // 2, 2),
        name.startswith("sgd"),
    )


def test_autocast(runs):
    config = config_for(runs, amp_args={"amp_type": "pytorch", "dtype": "bfloat16"})
    python_trainer.train(config, runs / "sgd-start.pt", STEPS, "python.pt")
    want = load("python.pt")["model"]
    assert relative_distance(want, ours(config, runs / "sgd-start.pt", STEPS, 1)["model"]) < 1e-6
    assert (
        relative_distance(want, ours(config_for(runs), runs / "sgd-start.pt", STEPS, 1, "plain")["model"])
        > 1e-4
    )


@pytest.mark.parametrize("mode", ["PyTorch", "disabled"])
def test_sync_batch_norm_on_two_ranks_is_batch_norm_on_one(runs, mode):
    config = config_for(runs, CONVNET, distributed={"batch_norm_sync_mode": mode})
    got = ours(config, runs / "sgd-convnet-start.pt", STEPS, 2)["model"]
    config["dataset"]["train"]["batchsize_per_replica"] *= 2
    python_trainer.train(config, runs / "sgd-convnet-start.pt", STEPS, "python.pt")
    distance = relative_distance(
        {f"module.{key}": tensor for key, tensor in load("python.pt")["model"].items()}, got
    )
    assert distance < 1e-6 if mode == "PyTorch" else distance > 1e-4


def test_meters_count_each_test_sample_once(runs):
    config = config_for(
        runs,
        CONVNET,
        test_only=True,
        num_epochs=1,
        meters={"accuracy": {"topk": [1, 3]}, "precision_at_k": {"topk": [2]}},
    )
    (phase,) = ckpt_json("train", written(config), "--nproc", 3, "--resume", runs / "sgd-convnet-2.pt")[
        "phases"
    ]
    model, data = python_trainer.make_model(config).eval(), load(runs / "images.pt")
    torch.nn.DataParallel(model).load_state_dict(load(runs / "sgd-convnet-2.pt")["model"])
    logits = model(data["input"])
    hits = {k: (logits.topk(k).indices == data["target"][:, None]).sum().item() / 100 for k in (1, 2, 3)}
    assert phase["meters"] == {
        "accuracy": {"top_1": hits[1], "top_3": hits[3]},
        "precision_at_k": {"top_2": hits[2] / 2},
    }
    assert phase["loss"] == pytest.approx(python_trainer.loss_of(config, logits, data["target"]).item())


@pytest.mark.parametrize("source", ["ddp.pt", "fsdp-step-3"])
def test_the_libtorch_sample(source):
    subprocess.run([BINARY.with_name("resume-in-libtorch"), ROOT / "samples" / source, "next.pt"], check=True)
    layers = [
        torch.nn.Linear(8, 16),
        torch.nn.ReLU(),
        torch.nn.Linear(16, 16),
        torch.nn.ReLU(),
        torch.nn.Linear(16, 3),
    ]
    model, saved = torch.nn.Sequential(*layers), load(ROOT / "samples/ddp.pt")
    optimizer = torch.optim.AdamW(model.parameters())
    torch.nn.DataParallel(model).load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    model(torch.ones(1, 8)).square().mean().backward()
    optimizer.step()
    torch.testing.assert_close(load("next.pt")["model"], model.state_dict())
    torch.testing.assert_close(load("next.pt")["optimizer"]["state"], optimizer.state_dict()["state"])
