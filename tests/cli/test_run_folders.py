"""Output folders as the trainers leave them. tests/peers/test_model_zoo.py runs the real trainers."""

import argparse
import json
import os
import shutil
from pathlib import Path

import pytest
import torch

from judge import load
from program import ckpt, ckpt_json, refusal

LOSSES = {1: 0.9, 2: 0.2, 9: 0.3, 10: 0.5}


def weights(number):
    return {"fc.weight": torch.full((40, 40), float(number))}


def torchvision():
    for epoch in LOSSES:
        for name in f"model_{epoch}.pth", "checkpoint.pth":
            torch.save({"model": weights(epoch), "epoch": epoch}, f"run/{name}")


def timm():
    arguments = argparse.Namespace(eval_metric="loss")
    for epoch, loss in LOSSES.items():
        saved = {"epoch": epoch, "state_dict": weights(epoch), "metric": loss, "args": arguments}
        torch.save(saved, f"run/checkpoint-{epoch}.pth.tar")
    os.link("run/checkpoint-10.pth.tar", "run/last.pth.tar")
    os.link("run/checkpoint-2.pth.tar", "run/model_best.pth.tar")


def imagenet():
    for name, epoch in ("model_best", 2), ("checkpoint", 10):
        torch.save(
            {"epoch": epoch, "state_dict": weights(epoch), "best_acc1": torch.tensor(70.0)},
            f"run/{name}.pth.tar",
        )


def mmengine():
    for epoch in LOSSES:
        torch.save(
            {"meta": {"epoch": epoch, "iter": 50 * epoch}, "state_dict": weights(epoch)},
            f"run/epoch_{epoch}.pth",
        )
    shutil.copy("run/epoch_2.pth", "run/best_val_loss_epoch_2.pth")
    Path("run/last_checkpoint").write_text("/elsewhere/run/epoch_10.pth")
    (logs := Path("run/20260101_120000/vis_data")).mkdir(parents=True)
    lines = [{"val/loss": loss, "step": epoch} for epoch, loss in LOSSES.items()] + [
        {"lr": 1, "val/loss": 0, "step": 1}
    ]
    (logs / "scalars.json").write_text("\n".join(map(json.dumps, lines)) + '\n{"val/lo')


def lightning():
    (folder := Path("run/lightning_logs/version_0/checkpoints")).mkdir(parents=True)
    scores = {}
    for step, loss in LOSSES.items():
        scores[path := str(folder / f"epoch={step + 100}-step={step}.ckpt")] = torch.tensor(loss)
        saver = {"monitor": "loss", "best_model_path": min(scores, key=scores.get), "best_k_models": scores}
        saved = {
            "epoch": step + 100,
            "global_step": step,
            "state_dict": weights(step),
            "callbacks": {"saver": saver},
        }
        torch.save(saved | {"pytorch-lightning_version": "2.6.6"}, path)
    (folder / "last.ckpt").symlink_to(Path(path).name)


@pytest.fixture(autouse=True)
def _empty_run(_in_scratch_folder):
    os.mkdir("run")


def value_after(*arguments):
    ckpt(*arguments, "out.pt", "--force")
    return load("out.pt")["fc.weight"][0, 0].item()


def chosen(*options):
    return value_after("convert", "run", "--weights-only", *options)


@pytest.mark.parametrize("trainer", [torchvision, timm, imagenet, mmengine, lightning])
def test_a_run_opens_at_its_last_checkpoint_or_at_a_chosen_one(trainer):
    trainer()
    assert (chosen(), chosen("--step", "last"), chosen("--step", 2)) == (10, 10, 2)
    assert "the last whole checkpoint" in ckpt("check", "run").stderr
    assert "it has 10," in refusal("inspect", "run", "--step", 3)
    listed = ckpt_json("inspect", "run")["run"]["checkpoints"]
    assert len(listed) == (2 if trainer is imagenet else 4)
    assert all(entry["name"] in ckpt("inspect", "run").stdout for entry in listed)
    assert value_after("average", "run", "--last", 2, "-o") == (6 if trainer is imagenet else 9.5)
    assert "only" in refusal("average", "run", "--last", 5, "-o", "mean.pt")


@pytest.mark.parametrize("trainer", [timm, mmengine, lightning])
def test_best_follows_the_trainer_although_lower_is_better(trainer):
    trainer()
    assert chosen("--step", "best") == 2
    assert value_after("average", "run", "--best", 2, "-o") == 5.5
    ckpt("publish", "run", "release", "--name", "net", "--step", "best")
    assert json.loads(Path("release/net.json").read_text())["source"]["metric"]["value"] == pytest.approx(0.2)


def test_best_is_never_guessed():
    timm()
    os.remove("run/model_best.pth.tar")
    assert "no record of a best" in refusal("convert", "run", "out.pt", "--step", "best")
    assert "no record of a best" in refusal("average", "run", "--best", 2, "-o", "out.pt")


def test_an_unfinished_checkpoint_is_named_and_passed_over():
    mmengine()
    os.truncate("run/epoch_10.pth", 3000)
    assert chosen() == 9
    assert "epoch_10.pth" in ckpt("convert", "run", "other.pt").stderr
    assert "truncated" in refusal("inspect", "run", "--step", 10)


@pytest.mark.parametrize("epoch", [1, 10])
def test_what_an_earlier_run_left_in_the_folder_is_not_taken_for_the_last(epoch):
    torchvision()
    torch.save({"model": weights(-1), "epoch": epoch}, "run/checkpoint.pth")
    assert ("earlier run" if epoch == 1 else "different weights") in refusal("convert", "run", "out.pt")
    assert chosen("--step", 9) == 9


def test_the_files_of_ranks_are_no_run():
    for rank in range(2):
        torch.save({"model": weights(rank), "epoch": 5}, f"run/model_{rank}.pth")
    assert "differ" in refusal("convert", "run", "out.pt")
    assert "no input is one" in refusal("inspect", "run/model_0.pth", "--step", 1)


def test_several_runs_are_listed():
    lightning()
    shutil.copytree("run/lightning_logs/version_0", "run/lightning_logs/version_1")
    assert "version_1" in refusal("convert", "run", "out.pt")


def test_two_names_of_one_file_are_an_error_but_one_name_may_count_twice():
    timm()
    last, same, first = (f"run/{name}.pth.tar" for name in ("last", "checkpoint-10", "checkpoint-1"))
    assert "two names" in refusal("average", last, same, "-o", "out.pt")
    assert value_after("average", last, f"./{last}", first, "-o") == 7
