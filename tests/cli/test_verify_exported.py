"""`ckpt verify --model` on checkpoints that Python saved."""

import shlex
import shutil
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import python_trainer
from configs import CONVNET, config_for, write_data, written
from exported import BATCH, ConvNet, LanguageModel, changed, ddp_steps, export, images, tokens
from judge import load
from program import ckpt, ckpt_json, refusal
from training import run_on_ranks

MODEL = ("--model", "model.pt2", "--steps", 2)


@pytest.fixture(scope="module")
def saved_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    torch.manual_seed(0)
    model, data = ConvNet(), images(41)
    torch.save(model, folder / "module.pt")
    torch.save(data, folder / "data.pt")
    export(model.train(), (data["input"][:BATCH],), folder / "model.pt2")
    export(model.eval(), (data["input"][:BATCH],), folder / "eval.pt2")
    run_on_ranks(2, folder, partial(ddp_steps, "module.pt", "data.pt", 3, "ddp.pt"))
    return folder


@pytest.fixture
def _run(saved_run):
    shutil.copytree(saved_run, ".", dirs_exist_ok=True)


def failures(*arguments):
    checks = ckpt_json("verify", *arguments, code=1)["checks"]
    return {check["check"]: check["differing"] for check in checks if not check["passed"]}


@pytest.mark.usefixtures("_run")
class TestAPythonRun:
    def test_it_passes_and_the_removed_wrappers_are_named(self):
        ckpt("strip-prefix", "ddp.pt", "plain.pt")
        assert "plain.pt: loads strictly" in ckpt("verify", "plain.pt", *MODEL, "--against", "ddp.pt").stdout
        result = ckpt_json("verify", "ddp.pt", *MODEL)
        assert (result["mode"], result["wrappers"]) == ("train", ["module."])

    def test_a_data_parallel_inside_the_model_is_seen_through(self):
        def wrap_features(saved):
            weights = saved["state_dict"].items()
            saved["state_dict"] = {
                key[7:].replace("features.", "features.module."): one for key, one in weights
            }

        changed("ddp.pt", "vgg.pt", wrap_features)
        assert "strip-prefix --anywhere" in ckpt("verify", "vgg.pt", *MODEL, "--against", "ddp.pt").stderr

    def test_swapped_tensors_are_named(self):
        one, other = "features.1.conv2.weight", "features.2.conv1.weight"

        def swap(saved):
            weights = saved["state_dict"]
            weights[f"module.{one}"], weights[f"module.{other}"] = (
                weights[f"module.{other}"],
                weights[f"module.{one}"],
            )

        changed("ddp.pt", "swapped.pt", swap)
        assert failures("swapped.pt", *MODEL, "--against", "ddp.pt") == {
            "same trajectory": [f"model/{one}", f"model/{other}"]
        }
        assert (
            one in ckpt("verify", "swapped.pt", "--model", "eval.pt2", "--against", "ddp.pt", code=1).stdout
        )

    def test_zeroed_moments_are_named(self):
        changed(
            "ddp.pt", "zeroed.pt", lambda saved: saved["optimizer"]["state"][2]["momentum_buffer"].zero_()
        )
        assert failures("zeroed.pt", *MODEL, "--against", "ddp.pt") == {
            "same trajectory": ["optimizer/state/features.1.conv1.weight/momentum_buffer"]
        }
        assert list(failures("zeroed.pt", "--model", "eval.pt2", "--against", "ddp.pt")) == [
            "same optimizer state"
        ]

    def test_a_difference_in_the_ema_is_named(self):
        changed("ddp.pt", "one.pt", lambda saved: saved.update(ema=load("ddp.pt")["state_dict"]))
        changed("one.pt", "other.pt", lambda saved: saved["ema"]["module.fc.bias"].add_(1))
        assert failures("one.pt", *MODEL, "--against", "other.pt") == {"same ema": ["ema/fc.bias"]}

    @pytest.mark.parametrize("options", [[], ["--dtype", "bfloat16"], ["--ema"]])
    def test_a_release_is_compared_by_its_outputs(self, options):
        changed("ddp.pt", "run.pt", lambda saved: saved.update(ema=ConvNet().state_dict()))
        ckpt("convert", "run.pt", "release.pt", "--weights-only", "--strip-prefix", *options)
        (check,) = ckpt_json("verify", "release.pt", *MODEL, "--against", "run.pt")["checks"]
        assert (check["check"], check["difference"]) == ("same outputs", 0)
        changed("release.pt", "wrong.pt", lambda saved: saved["fc.bias"].add_(1))
        assert failures("run.pt", *MODEL, "--against", "wrong.pt") == {"same outputs": ["fc.bias"]}

    def test_the_command_that_it_suggests_fixes_the_keys(self):
        weights = load("ddp.pt")["state_dict"]
        torch.save({key.replace("module.", "net."): one for key, one in weights.items()}, "renamed.pt")
        torch.save(weights | {"module.aux.weight": torch.ones(2)}, "extra.pt")
        torch.save(ConvNet(classes=3).state_dict(), "resized.pt")
        for name, fault in [
            ("renamed.pt", "missing"),
            ("extra.pt", "unexpected"),
            ("resized.pt", "[3, 4] instead of [7, 4]"),
        ]:
            message = refusal("verify", name, *MODEL)
            assert fault in message
            command, *options = shlex.split(message.split("`")[1])[1:]
            ckpt(command, name, f"fixed-{name}", *options)
            ckpt("verify", f"fixed-{name}", *MODEL)

    @pytest.mark.parametrize("graph", ["model.pt2", "eval.pt2"])
    def test_data_gives_pythons_loss_and_accuracy(self, graph):
        model, data = ConvNet().eval(), load("data.pt")
        model.load_state_dict({key[7:]: one for key, one in load("ddp.pt")["state_dict"].items()})
        logits = model(data["input"])
        hits = logits.topk(5).indices == data["target"][:, None]
        torch.save((data["input"], data["target"]), "pair.pt")
        for name in ("data.pt", "pair.pt"):
            (phase,) = ckpt_json("verify", "ddp.pt", "--model", graph, "--data", name)["trial"]["phases"][:1]
            assert phase["loss"] == pytest.approx(F.cross_entropy(logits, data["target"]).item())
            assert phase["meters"]["accuracy"] == {
                "top_1": hits[:, 0].sum().item() / 41,
                "top_5": hits.sum().item() / 41,
            }


@pytest.mark.parametrize(("make", "data"), [(ConvNet, images), (LanguageModel, tokens)])
def test_the_whole_table_passes_on_the_users_model(make, data):
    checks = ckpt_json("verify", "--model", export(make(), (data(BATCH)["input"],)))["checks"]
    assert {check["strategy"] for check in checks} == {"single", "dp", "ddp", "zero", "fsdp"}
    assert all(check["control_difference"] > check["tolerance"] >= check["difference"] for check in checks)


class Reshaping(nn.Linear):
    def forward(self, x):
        return super().forward(x.view(len(x), -1))


def test_each_sample_counts_once_where_the_batch_size_is_baked_in():
    classifier, language, pictures, text = Reshaping(108, 7), LanguageModel().eval(), images(15), tokens(15)
    for model, data, loss in [
        (classifier, pictures, F.cross_entropy(classifier(pictures["input"]), pictures["target"])),
        (language, text, language(text["input"])),
    ]:
        torch.save(data, "data.pt")
        result = ckpt_json("verify", "--model", export(model, (data["input"][:BATCH],)), "--data", "data.pt")
        assert result["trial"]["phases"][0]["loss"] == pytest.approx(loss.item())


class StochasticDepth(nn.Linear):
    def forward(self, x):
        return super().forward(x) * x.new_empty(len(x), 1).bernoulli_(0.9)


def test_a_graph_that_cannot_leave_train_mode_gives_no_accuracy():
    torch.save({"input": torch.randn(4, 3), "target": torch.arange(4)}, "data.pt")
    export(StochasticDepth(3, 7), (torch.randn(4, 3),))
    assert "export model.eval()" in refusal("verify", "--model", "model.pt2", "--data", "data.pt")


def test_decay_groups_and_adamw_come_from_the_checkpoint():
    model, data = LanguageModel(), tokens(BATCH)["input"]
    groups = [
        [one for one in model.parameters() if one.requires_grad and (one.ndim > 1) == decays]
        for decays in (False, True)
    ]
    optimizer = torch.optim.AdamW([{"params": group} for group in groups])
    model(data).backward()
    optimizer.step()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "run.pt")
    export(model, (data,))
    changed("run.pt", "zeroed.pt", lambda saved: saved["optimizer"]["state"][1]["exp_avg"].zero_())
    assert failures("run.pt", *MODEL, "--against", "zeroed.pt") == {
        "same trajectory": ["optimizer/state/norm.weight/exp_avg"]
    }


def test_a_built_in_model_takes_a_plain_one_group_sgd(tmp_path):
    write_data(tmp_path)
    config = config_for(tmp_path, CONVNET)
    model = python_trainer.make_model(config)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=0.01)
    model(torch.randn(4, 3, 4, 4)).sum().backward()
    optimizer.step()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "run.pt")
    ckpt("verify", "run.pt", "--config", written(config))
    resume = ["train", "config.json", "--resume", "run.pt", "--steps", 1, "--out", "run"]
    assert "--hyperparameters saved" in refusal(*resume)
    ckpt(*resume, "--hyperparameters", "saved")
    assert len(load("run/last.pt")["optimizer"]["param_groups"]) == 1


class Masked(nn.Linear):
    def forward(self, x, labels):
        return F.cross_entropy(super().forward(x).flatten(0, 1), labels.flatten())


@pytest.mark.parametrize("has_own_loss", [False, True])
def test_ignored_targets_do_not_count(has_own_loss):
    model, inputs, labels = Masked(3, 5), torch.randn(11, 6, 3), torch.randint(5, (11, 6))
    labels[torch.rand(11, 6) < torch.linspace(0.1, 1, 11)[:, None]] = -100
    torch.save({"input": inputs, "labels": labels}, "data.pt")
    torch.save(model.state_dict(), "weights.pt")
    export(model, (inputs[:2], labels[:2])) if has_own_loss else export(nn.Linear(3, 5), (inputs[:2],))
    result = ckpt_json("verify", "weights.pt", *MODEL, "--data", "data.pt")
    assert result["trial"]["phases"][0]["loss"] == pytest.approx(model(inputs, labels).item())


def test_an_archive_from_the_meta_device_verifies_a_checkpoint():
    with torch.device("meta"):
        export(ConvNet(), (torch.empty(4, 3, 6, 6),))
    torch.save(ConvNet().state_dict(), "sound.pt")
    assert ckpt_json("verify", "sound.pt", *MODEL)["passed"]
    changed("sound.pt", "nan.pt", lambda saved: saved["fc.bias"].fill_(torch.nan))
    assert list(failures("nan.pt", *MODEL)) == ["finite evaluation loss", "finite training steps"]


def test_the_table_passes_on_a_shared_module_and_a_frozen_backbone_in_bfloat16():
    shared, frozen = nn.Linear(4, 4), nn.BatchNorm1d(4).requires_grad_(False)
    model = nn.Sequential(shared, nn.ReLU(), shared, frozen, nn.Linear(4, 4)).bfloat16()
    frozen.eval()
    result = ckpt_json("verify", "--model", export(model, (4 * torch.randn(4, 4).bfloat16(),)))
    assert (result["mode"], result["passed"]) == ("either", True)
