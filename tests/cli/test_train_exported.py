"""`ckpt train --model` and `ckpt update-bn` run the user's graph as Python does."""

from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, update_bn

from configs import written
from exported import (
    BATCH,
    ConvNet,
    LanguageModel,
    assert_first_step_is_pythons,
    ddp_steps,
    export,
    graph_config,
    images,
    tokens,
)
from judge import assert_same_values, load
from program import ckpt, ckpt_json, refusal
from training import run_on_ranks


def prepare(model, data, **options):
    torch.save(data, "data.pt")
    return export(model, (data["input"][:BATCH],), **options)


def trained(config, *options, out="run"):
    ckpt("train", written(config), "--model", "model.pt2", "--out", out, *options)
    ckpt("convert", next(Path(out).glob("last*")), f"{out}.pt", "--weights-only", "--strip-prefix")
    return load(f"{out}.pt")


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("make", "data"), [(ConvNet, images), (LanguageModel, tokens)])
def test_loss_and_gradients_have_the_bits_of_pythons_run_of_the_graph(make, data, dynamic):
    assert_first_step_is_pythons(make(), data(), dynamic)


def test_five_ddp_steps_end_with_the_bits_of_pythons_ddp():
    model = ConvNet()
    prepare(model, images())
    torch.save(model, "module.pt")
    run_on_ranks(2, Path.cwd(), partial(ddp_steps, "module.pt", "data.pt", 5, "python.pt"))
    trained(graph_config(), "--nproc", 2, "--steps", 5)
    assert_same_values(load("python.pt")["state_dict"], load("run/last.pt")["model"])


@pytest.mark.parametrize(("make", "data"), [(ConvNet, images), (LanguageModel, tokens)])
def test_fsdp_with_recomputed_layers_follows_ddp(make, data):
    prepare(make(), data())
    ddp = trained(graph_config(), "--nproc", 2, "--steps", 3)
    sharded = ["--strategy", "fsdp", "--checkpoint-activations", "--steps", 3]
    torch.testing.assert_close(trained(graph_config(), *sharded, out="fsdp"), ddp)


def test_a_batch_size_that_is_baked_in_is_refused_before_training():
    prepare(LanguageModel(), tokens(42))
    arguments = ["train", written(graph_config()), "--model", "model.pt2", "--out", "run"]
    assert "exported for batches of 4, but a batch has 2" in refusal(*arguments)
    prepare(LanguageModel(), tokens(42), dynamic=True)
    ckpt(*arguments)
    prepare(ConvNet(), images(42))
    ckpt(*arguments, "--force")


def test_a_graph_in_eval_mode_cannot_train():
    prepare(ConvNet().eval(), images())
    assert "eval mode" in refusal("train", "--model", "model.pt2", "--out", "run")
    assert "eval mode" in refusal(
        "update-bn", "model.pt2", "out.pt", "--model", "model.pt2", "--data", "data.pt"
    )


@pytest.mark.parametrize("batch", [BATCH, 7])
def test_update_bn_equals_torchs(batch):
    model, data = AveragedModel(ConvNet()), images()
    model(data["input"] + 5)
    model.update_parameters(ConvNet())
    prepare(ConvNet(), data)
    other = ConvNet().state_dict()
    torch.save({"model": other, "swa": model.state_dict(), "epoch": 3}, "in.pt")
    options = ["--model", "model.pt2", "--data", "data.pt", "--batch-size", batch, "--threads", 1]
    result = ckpt_json("update-bn", "in.pt", "out.pt", "--ema", *options)

    torch.set_num_threads(1)
    update_bn(data["input"].split(batch), model)
    assert_same_values({"model": other, "swa": model.state_dict(), "epoch": 3}, load("out.pt"))
    assert (result["layers"], result["samples"]) == (4, 40)
    assert "input" in refusal("update-bn", "in.pt", "data.pt", "--force", "--ema", *options)


def test_the_precise_bn_hook_recomputes_the_statistics_after_a_phase():
    model, data = ConvNet(), images()
    prepare(model, data)
    ours = trained(graph_config(num_epochs=1, hooks=[{"name": "precise_bn", "num_samples": 11}]))
    model.load_state_dict(ours)
    update_bn(data["input"][:12].split(BATCH), model)
    torch.testing.assert_close(ours, model.state_dict())


def test_batch_norm_is_synchronised_within_each_group_of_ranks():
    model, data = nn.Sequential(nn.BatchNorm1d(3, momentum=1), nn.Linear(3, 7)), images(16)
    data["input"] = torch.randn(16, 3)
    prepare(model, data)
    sync = {"batch_norm_sync_mode": "apex", "batch_norm_sync_group_size": 2}
    ours = trained(graph_config(distributed=sync), "--nproc", 4, "--steps", 1)

    for ranks in ((2, 3), (0, 1)):
        inputs, targets = (torch.cat([data[key][rank::4] for rank in ranks]) for key in data)
        (nn.functional.cross_entropy(model(inputs), targets) / 2).backward()
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    torch.testing.assert_close(ours, model.state_dict() | {"0.num_batches_tracked": torch.tensor(1)})
    assert "does not divide" in refusal(
        "train", "config.json", "--model", "model.pt2", "--nproc", 3, "--out", "run", "-f"
    )


@pytest.mark.parametrize("mode", ["batch", "pair", "elem"])
@pytest.mark.parametrize("box", [{"cutmix_alpha": 1}, {"cutmix_minmax": [0.3, 0.8]}])
def test_cutmix_pastes_a_box_and_weighs_the_targets_by_its_area(mode, box):
    """With zero weights, the gradient shows the mixed images and the mixed targets."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(4 * 64, 4))
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    prepare(model, {"input": torch.eye(4)[:, :, None, None].repeat(1, 1, 8, 8), "target": torch.arange(4)})
    weights = trained(graph_config(mixup={"alpha": 0, "mode": mode, **box}), "--steps", 1)

    # For class c and channel k, the sum over the samples of (target[c] - 1/4) * image[k].
    seen = (weights["1.weight"] * BATCH / 0.01).view(4, 4, 8, 8)
    presence = -4 * seen[1, 0]
    torch.testing.assert_close(presence, presence.round(), atol=1e-4, rtol=0)
    if mode == "elem":
        assert presence.round().unique().numel() > 1
        return
    # A pixel has the weight of sample 0's own target outside the box, and the remainder inside it.
    shares = (seen[0, 0] + 0.25).round(decimals=4)
    values, pixels = shares.unique(return_counts=True)
    assert len(values) == 2
    torch.testing.assert_close(values, pixels / 64, atol=1e-3, rtol=0)


def test_a_test_only_run_fails_on_a_nan_loss():
    model = ConvNet().eval()
    model.features[1].bn1.running_var.fill_(-1)
    prepare(model, images())
    config = {"num_epochs": 1, "test_only": True, "dataset": {"test": graph_config()["dataset"]["train"]}}
    assert "loss is" in ckpt("train", written(config), "--model", "model.pt2", code=2).stderr


def test_an_unwritable_folder_is_noticed_before_the_first_step():
    assert "cannot write into the folder" in refusal("train", "--out", "/proc")
