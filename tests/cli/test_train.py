import copy
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from configs import CONVNET, MLP, SGD, TRANSFORMER, built_in, config_for, write_data, written
from judge import load
from processes import children_of, is_running, wait_until
from program import BINARY, ckpt, ckpt_json, refusal

EMA = {"name": "ema_model_weights", "decay": 0.9}


@pytest.fixture
def here(tmp_path):
    write_data(tmp_path)
    return tmp_path


def test_classy_visions_reference_run():
    normalize = {"name": "Normalize", "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    transforms = [
        {"name": "apply_transform_to_key", "key": "input", "transforms": [{"name": "ToTensor"}, normalize]}
    ]
    images = {
        "name": "synthetic_image",
        "crop_size": 20,
        "class_ratio": 0.5,
        "seed": 0,
        "batchsize_per_replica": 6,
        "transforms": transforms,
    }
    config = {
        "name": "classification_task",
        "num_epochs": 10,
        "loss": {"name": "CrossEntropyLoss"},
        "dataset": {
            "train": images | {"num_samples": 20, "use_shuffle": True},
            "test": images | {"num_samples": 10},
        },
        "model": {
            "name": "mlp",
            "input_dim": 1200,
            "output_dim": 1000,
            "hidden_dims": [10],
            "use_batchnorm": True,
        },
        "meters": {"accuracy": {"topk": [1]}},
        "optimizer": {"name": "sgd", "lr": 0.1, "momentum": 0.9, "weight_decay": 1e-4},
        "test_phase_period": 4,
    }
    phases = ckpt_json("train", written(config), "--out", "run")["phases"]
    assert [phase["index"] for phase in phases if phase["type"] == "test"] == [3, 7, 9]
    assert phases[-1]["meters"]["accuracy"]["top_1"] == 1
    assert [
        (len(group["params"]), group["weight_decay"])
        for group in load("run/last.pt")["optimizer"]["param_groups"]
    ] == [(4, 1e-4), (2, 0)]


def test_the_transformer_learns_synthetic_tokens():
    tokens = {
        "name": "synthetic_tokens",
        "vocab_size": 11,
        "length": 6,
        "seed": 0,
        "num_samples": 64,
        "batchsize_per_replica": 8,
    }
    config = built_in() | {
        "model": TRANSFORMER | {"dim": 32},
        "dataset": {"train": tokens},
        "optimizer": {"name": "adamw"},
        "num_epochs": 20,
    }
    phases = ckpt_json("train", written(config), "--out", "run")["phases"]
    assert phases[-1]["meters"]["accuracy"]["top_1"] > 0.7
    weights = load("run/last.pt")["model"]
    assert weights["head.weight"].data_ptr() == weights["embedding.weight"].data_ptr()


@pytest.mark.parametrize(("strategy", "replicas"), [("single", 1), ("dp", 2), ("ddp", 2), ("ddp", 3)])
@pytest.mark.parametrize("stop", ["in a phase", "while accumulating"])
def test_resuming_gives_the_very_same_file(here, strategy, replicas, stop):
    stepped = {"name": "step", "values": [0.9, 0.5]}
    config = config_for(
        here,
        MLP | {"use_batchnorm": True, "dropout": 0.2},
        SGD | {"use_larc": True, "param_schedulers": {"momentum": stepped}},
        num_epochs=4,
        mixup={"alpha": 0.5, "label_smoothing": 0.1},
        simulated_global_batchsize=36,
        hooks=[EMA],
    )
    config["dataset"]["train"]["num_samples"] = 96
    flags = ["--strategy", strategy, "--nproc", replicas, "--global-batch", 12]
    if stop == "in a phase":
        ckpt("train", written(config), *flags, "--out", "parts", "--steps", 7)
    else:
        config["optimizer"]["param_schedulers"] = {}
        ckpt("train", written(config | {"num_epochs": 1}), *flags, "--out", "parts")
        assert load("parts/last.pt")["data"]["accumulated"] == 2
    ckpt("train", written(config), *flags, "--out", "parts", "--resume", "parts/last.pt")
    ckpt("train", written(config), *flags, "--out", "whole")
    ckpt("diff", "whole/last.pt", "parts/last.pt")


def test_mixup_mixes_a_batch_with_its_reverse(here):
    """With a huge alpha the share is one half, and the first step can be worked out."""
    linear = {"name": "mlp", "input_dim": 48, "output_dim": 5, "hidden_dims": []}
    config = config_for(here, linear, {"name": "sgd", "lr": 1}, mixup={"alpha": 1e12, "label_smoothing": 0.2})
    config["dataset"]["train"]["use_shuffle"] = False
    torch.save({"mlp.0.weight": torch.zeros(5, 48), "mlp.0.bias": torch.zeros(5)}, "start.pt")
    ckpt("train", written(config), "--resume", "start.pt", "--steps", 1, "--out", "run")
    data = load("images.pt")
    inputs, targets = data["input"][:6].flatten(1), torch.eye(5)[data["target"][:6]] * 0.8 + 0.04
    want = ((targets + targets.flip(0)) / 2 - 0.2).T @ ((inputs + inputs.flip(0)) / 2) / 6
    torch.testing.assert_close(load("run/last.pt")["model"]["mlp.0.weight"], want)


def test_buffer_broadcast_modes(here):
    def final_test_loss(mode):
        config = config_for(here, CONVNET, num_epochs=1, distributed={"broadcast_buffers": mode})
        return ckpt_json("train", written(config), "--nproc", 2, "--out", mode)["phases"][-1]["loss"]

    own, sent, always = map(final_test_loss, ["disabled", "BEFORE_EVAL", "forward_pass"])
    alone = ckpt_json(
        "train", written(config_for(here, CONVNET, test_only=True)), "--resume", "disabled/last.pt"
    )
    assert sent == always == pytest.approx(alone["phases"][0]["loss"], rel=1e-7)
    assert own != pytest.approx(sent, rel=1e-5)


@pytest.mark.parametrize(
    ("flags", "prefix"),
    [
        ([], ""),
        (["--strategy", "dp"], "module."),
        (["--nproc", "2"], "module."),
        (["--nproc", "2", "--save-unwrapped"], ""),
    ],
)
def test_keys(flags, prefix):
    ckpt("train", *flags, "--steps", 1, "--out", "run")
    assert next(iter(load("run/last.pt")["model"])) == prefix + "mlp.0.weight"
    assert "--force" in refusal("train", "--out", "run")


def test_the_classy_layout(here):
    config = config_for(here, CONVNET, num_epochs=2, hooks=[EMA])
    ckpt("train", written(config), "--nproc", 2, "--layout", "classy", "--out", "run")
    assert sorted(os.listdir("run")) == [
        "checkpoint.torch",
        "last.pt",
        "model_phase-0_end.torch",
        "model_phase-2_end.torch",
    ]
    state = load("run/checkpoint.torch")["classy_state_dict"]
    assert (state["phase_idx"], state["train_phase_idx"], state["num_updates"], len(state["losses"])) == (
        2,
        1,
        18 * 12,
        9,
    )
    assert "features.0.weight" in state["base_model"]["model"]["trunk"]
    assert (
        "features.1_buffer_running_mean"
        in state["hooks"]["ExponentialMovingAverageModelHook"]["ema_model_state"]
    )
    ckpt("train", "config.json", "--nproc", 2, "--resume", "run/model_phase-0_end.torch", "--out", "resumed")
    ckpt("diff", "run/last.pt", "resumed/last.pt")


def test_a_classy_file_with_an_absurd_phase_is_refused():
    ckpt("train", "--out", "run", "--layout", "classy", "--steps", 24)
    saved = load("run/checkpoint.torch")
    saved["classy_state_dict"]["train_phase_idx"] = 2**62
    torch.save(saved, "absurd.torch")
    assert '"train_phase_idx" is' in refusal("train", "--resume", "absurd.torch", "--out", "other")


def test_torchrun_gives_the_same_checkpoint():
    ckpt("train", "--strategy", "ddp", "--nproc", 2, "--out", "own")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--nproc-per-node", "2"]
    loopback = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    subprocess.run(
        [*torchrun, *loopback, BINARY, "train", "--strategy", "ddp", "--out", "joined"],
        check=True,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    assert Path("own/last.pt").read_bytes() == Path("joined/last.pt").read_bytes()


def changed(config, path, value):
    config = copy.deepcopy(config)
    *parents, key = path.split(".")
    holder = config
    for parent in parents:
        holder = holder.setdefault(parent, {})
    holder[key] = value
    return config


@pytest.mark.parametrize(
    ("path", "value", "error"),
    [
        ("optimizer.momentun", 0.9, '"optimizer.momentun" is unknown; the nearest known key is "momentum"'),
        ("clip_grad", 1, 'nearest known key is "clip_grad_norm"'),
        ("optimizer.momentum", 1, "expected a number in [0, 1)"),
        ("optimizer.name", "lamb", "expected one of sgd"),
        ("optimizer", {"name": "sgd", "nesterov": True}, "needs a momentum"),
        ("num_epochs", None, '"num_epochs" is missing'),
        ("num_epochs", "4", "expected a whole number"),
        ("model.frozen", ["*"], "no trainable parameter"),
        ("model.input_dim", 100, "the model takes 100 real numbers"),
        ("model.output_dim", 1, "the model has 1 classes"),
        ("model.unused_dim", 2, '"unused.weight" got no gradient'),
        ("optimizer.param_groups", [{"params": ["typo.*"]}], "matches no trainable parameter"),
        ("optimizer.param_schedulers.lr", {"name": "constant", "value": 1e20}, "the loss is"),
        ("simulated_global_batchsize", 24, "not a multiple of the global batch, 16"),
        ("amp_args", {"amp_type": "apex"}, "needs CUDA"),
        ("use_gpu", True, '"use_gpu" is not supported'),
        ("use_sharded_ddp", True, '"use_sharded_ddp" needs the optimizer "zero"'),
        ("mixup", {}, '"mixup.alpha" is missing'),
        ("hooks", [EMA, EMA], "second time"),
        ("hooks", [{"name": "visdom"}], "not supported"),
        ("distributed.broadcast_buffers", "sometimes", "distributed.broadcast_buffers"),
    ],
)
def test_config_errors(path, value, error):
    done = ckpt(
        "train", written(changed(built_in(), path, value)), "--nproc", 2, "--out", "run", "-q", code=2
    )
    assert done.stderr.count("\n") == 1
    assert error in done.stderr
    assert not Path("run/last.pt").exists()


@pytest.mark.parametrize(
    ("text", "error"), [("{", "not JSON"), ("[]", "expected an object"), ('{"seed": 1, "seed": 2}', "twice")]
)
def test_a_config_that_is_no_json_object(text, error):
    Path("config.json").write_text(text)
    assert error in refusal("train", "config.json", "--out", "run")


def test_a_checkpoint_that_does_not_fit_is_refused(here):
    ckpt("train", "--steps", 1, "--out", "run")
    assert "would not load these weights" in refusal(
        "train", written(config_for(here, CONVNET)), "--resume", "run/last.pt", "--out", "other"
    )
    adam = written(built_in() | {"optimizer": {"name": "adam"}})
    assert "cannot be loaded into Adam" in refusal("train", adam, "--resume", "run/last.pt", "--out", "other")


@pytest.mark.parametrize(
    ("victim", "number"), [("parent", signal.SIGINT), ("parent", signal.SIGKILL), ("rank", signal.SIGKILL)]
)
def test_when_one_process_is_stopped_all_stop_and_the_checkpoint_stands(victim, number):
    command = [
        BINARY,
        "train",
        written(built_in() | {"num_epochs": 10**6}),
        "--nproc",
        "3",
        "--out",
        "run",
        "-q",
    ]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        wait_until(lambda: Path("run/last.pt").exists() or parent.poll() is not None)
        ranks = children_of(parent)
        os.kill(parent.pid if victim == "parent" else ranks[1], number)
        said = parent.communicate(timeout=60)[1]
    assert parent.returncode == (2 if victim == "rank" else -number)
    assert ("rank 1 died of signal 9" in said) == (victim == "rank")
    assert len(ranks) == 3
    if (victim, number) == ("parent", signal.SIGKILL):
        wait_until(lambda: not any(map(is_running, ranks)))  # they close stderr before they are gone
    assert not any(map(is_running, ranks))
    assert os.listdir("run") == ["last.pt"]
    ckpt("check", "run/last.pt")


def test_verify_proves_each_strategy_and_each_control_fails():
    result = ckpt_json("verify")
    assert result["passed"]
    assert {check["strategy"] for check in result["checks"]} == {"single", "dp", "ddp", "zero", "fsdp"}
    for check in result["checks"]:
        may_round = check["check"].startswith(("resume under", "resume on", "equals ddp"))
        assert check["difference"] <= (1e-5 if may_round else 0)
        assert check["control_difference"] > 1e-3


def test_verify_a_users_checkpoint(here):
    config = written(config_for(here, CONVNET, num_epochs=1))
    ckpt("train", config, "--nproc", 2, "--out", "run")
    assert "5 batches under ddp on 2 ranks" in ckpt("verify", "run/last.pt", "--config", config).stdout
    assert "would not load these weights" in refusal("verify", "run/last.pt")
    ckpt(
        "convert",
        "run/last.pt",
        "named.pt",
        "--strip-prefix",
        "--optimizer-keys",
        "name",
        "--exclude",
        "data",
    )
    assert "pass" in ckpt("verify", "run/last.pt", "--config", config, "--against", "named.pt").stdout
    ckpt("convert", "run/last.pt", "weights.safetensors")
    assert (
        "same outputs"
        in ckpt("verify", "run/last.pt", "--config", config, "--against", "weights.safetensors").stdout
    )
    ckpt("convert", "run/last.pt", "no-moments.pt", "--exclude", "optimizer")
    assert (
        "FAIL"
        in ckpt("verify", "run/last.pt", "--config", config, "--against", "no-moments.pt", code=1).stdout
    )


@pytest.mark.parametrize("command", ["train", "verify"])
def test_ckpt_does_not_link_libtorch_and_says_how_to_get_the_trainer(command):
    assert "torch" not in subprocess.run(["ldd", BINARY], capture_output=True, text=True, check=True).stdout
    done = subprocess.run([shutil.copy(BINARY, "./ckpt"), command], capture_output=True, text=True)
    assert done.returncode == 2
    assert "-DCKPT_WITH_TORCH=ON" in done.stderr


def test_bad_weights_never_replace_a_good_checkpoint():
    config = changed(built_in(), "dataset.train.num_samples", 8)
    config |= {
        "num_epochs": 3,
        "optimizer": {"name": "adam", "eps": {"name": "step", "values": [1e-8, 0, 0]}},
    }
    assert "NaN or infinity at step 2" in ckpt("train", written(config), "--out", "run", code=2).stderr
    assert load("run/last.pt")["step"] == 1
    ckpt("check", "run/last.pt")


def test_an_epochs_phases_cover_unshuffled_data(here):
    def losses(phases):
        config = changed(config_for(here, num_epochs=1), "dataset.train.phases_per_epoch", phases)
        config["dataset"]["train"] |= {"use_shuffle": False, "num_samples": 96}
        return ckpt_json("train", written(config), "--out", f"run{phases}")["losses"]

    assert losses(4) == losses(1)


def test_an_older_classy_file_does_not_replace_a_newer_run():
    ckpt("train", "--out", "run", "--layout", "classy", "--steps", 24)
    resume = ["train", "--out", "run", "--resume", "run/checkpoint.torch", "--steps", 1]
    ckpt(*resume)
    assert "--force" in refusal(*resume)


def test_a_new_run_names_an_older_runs_classy_files_and_keeps_them():
    train = ["train", "--out", "run", "--layout", "classy", "--steps", 24]
    assert "older run" not in ckpt(*train).stderr
    assert "older run" not in ckpt(*train, "--resume", "run/last.pt").stderr
    older = Path("run/model_phase-2_end.torch").read_bytes()
    said = ckpt(*train, "--force").stderr
    assert "run has an older run's checkpoint.torch" in said
    assert "model_phase-2_end.torch" in said
    assert Path("run/model_phase-2_end.torch").read_bytes() == older


def test_an_optimizer_of_another_kind_is_refused_even_without_state():
    ckpt("train", written(built_in() | {"optimizer": {"name": "sgd"}}), "--steps", 1, "--out", "run")
    adam = written(built_in() | {"optimizer": {"name": "adam"}})
    assert "cannot be loaded into Adam" in refusal("train", adam, "--resume", "run/last.pt", "--out", "other")


def test_verify_does_not_pass_nan(here):
    config = written(config_for(here, CONVNET))
    ckpt("train", config, "--nproc", 2, "--steps", 3, "--out", "run")
    saved = load("run/last.pt")
    saved["model"]["module.features.1.running_var"].fill_(torch.nan)
    torch.save(saved, "nan.pt")
    said = ckpt("verify", "nan.pt", "--config", config, "--against", "run/last.pt", code=1).stdout
    assert "first difference is at model/features.1.running_var" in said


@pytest.mark.parametrize("against", [[], ["--against", "negative.pt"]])
def test_verify_fails_finite_weights_that_evaluate_to_nan(here, against):
    config = written(config_for(here, CONVNET))
    ckpt("train", config, "--nproc", 2, "--steps", 3, "--out", "run")
    saved = load("run/last.pt")
    saved["model"]["module.features.1.running_var"].fill_(-1)
    torch.save(saved, "negative.pt")
    result = ckpt_json("verify", "negative.pt", "--config", config, *against, code=1)
    assert not result["passed"]
    assert [check["check"] for check in result["checks"] if not check["passed"]] == ["finite evaluation loss"]
