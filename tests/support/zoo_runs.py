"""Runs of real trainers. Each writes into `run`, and returns its EMA and the options that find it."""

import argparse
import copy
import os

import lightning
import mmengine.runner
import timm.optim
import timm.utils
import torch
import torchvision
from lightning.pytorch.callbacks import EMAWeightAveraging, ModelCheckpoint
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

ACCURACIES = [10.0, 30.0, 20.0]


def plain_model():
    return torchvision.models.shufflenet_v2_x0_5(num_classes=3)


def batches():
    return torch.utils.data.DataLoader(torch.randn(4, 3, 32, 32), batch_size=2)


def train_epoch(model, optimizer, after_step):
    for images in batches():
        optimizer.zero_grad()
        model(images).square().mean().backward()
        optimizer.step()
        after_step()


def run_torchvision():
    """The references are not in the package, so this saves as their train.py does."""
    os.mkdir("run")
    model = plain_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.5), use_buffers=True)
    for epoch in range(len(ACCURACIES)):
        train_epoch(model, optimizer, lambda: average.update_parameters(model))
        states = {"model": model, "optimizer": optimizer, "model_ema": average}
        saved = {name: part.state_dict() for name, part in states.items()}
        for name in f"model_{epoch}.pth", "checkpoint.pth":
            torch.save(saved | {"epoch": epoch, "args": argparse.Namespace(lr=0.01)}, f"run/{name}")
    return average.module.state_dict(), []


def run_timm():
    os.mkdir("run")
    model = plain_model()
    optimizer = timm.optim.create_optimizer_v2(model, "adamw", lr=0.01, weight_decay=0.1)
    average = timm.utils.ModelEmaV3(model, decay=0.5)
    arguments = argparse.Namespace(model="shufflenet", eval_metric="top1")
    saver = timm.utils.CheckpointSaver(model, optimizer, arguments, average, checkpoint_dir="run")
    for epoch, accuracy in enumerate(ACCURACIES):
        train_epoch(model, optimizer, lambda: average.update(model))
        saver.save_checkpoint(epoch, accuracy)
    return average.module.state_dict(), []


class MMEngineModel(mmengine.model.BaseModel):
    def __init__(self):
        super().__init__()
        self.backbone = plain_model()

    def forward(self, images, mode):
        return {"loss": self.backbone(images).square().mean()} if mode == "loss" else [{} for _ in images]


class ScriptedAccuracy(mmengine.evaluator.BaseMetric):
    def __init__(self):
        super().__init__(prefix="accuracy")
        self.values = iter(ACCURACIES)

    def process(self, batch, outputs):
        self.results.append(0)

    def compute_metrics(self, results):
        return {"top1": next(self.values)}


def run_mmengine():
    loader = torch.utils.data.DataLoader([{"images": image} for image in batches().dataset], batch_size=2)
    averaging = mmengine.hooks.EMAHook(momentum=0.5, update_buffers=True)
    mmengine.runner.Runner(
        MMEngineModel(),
        "run",
        train_dataloader=loader,
        train_cfg={"by_epoch": True, "max_epochs": len(ACCURACIES)},
        val_dataloader=loader,
        val_cfg={},
        val_evaluator=[ScriptedAccuracy()],
        optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.01, "momentum": 0.9}},
        default_hooks={"checkpoint": {"type": "CheckpointHook", "interval": 1, "save_best": "auto"}},
        custom_hooks=[averaging],
    ).train()
    return averaging.ema_model.module.backbone.state_dict(), ["--submodule", "backbone"]


class LightningModel(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = plain_model()

    def training_step(self, images):
        self.log("top1", ACCURACIES[self.current_epoch], on_epoch=True, on_step=False)
        return self.net(images).square().mean()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.01)


def run_lightning():
    model = LightningModel()
    callbacks = [
        EMAWeightAveraging(decay=0.5),
        ModelCheckpoint(monitor="top1", mode="max", save_top_k=3, save_last=True),
    ]
    trainer = lightning.Trainer(
        max_epochs=len(ACCURACIES), default_root_dir="run", callbacks=callbacks, accelerator="cpu"
    )
    trainer.fit(model, batches())
    return model.net.state_dict(), [
        "--submodule",
        "net",
    ]  # at its end, training copies the average into the model


def fine_tune(model, average, optimizer, steps):
    data = torch.Generator().manual_seed(
        torch.distributed.get_rank() if torch.distributed.is_initialized() else 9
    )
    for _ in range(steps):
        optimizer.zero_grad()
        labels = torch.randint(10, (4,), generator=data)
        nn.functional.cross_entropy(model(torch.randn(4, 3, 64, 64, generator=data)), labels).backward()
        optimizer.step()
        average.update(getattr(model, "module", model))


def resnet18(**settings):
    model = timm.create_model("resnet18.a1_in1k", **settings)
    optimizer = timm.optim.create_optimizer_v2(model, "adamw", lr=1e-3, weight_decay=0.05)
    return model, timm.utils.ModelEmaV3(model, decay=0.9), optimizer


def resnet18_under_ddp():
    model, average, optimizer = resnet18(pretrained=True)
    fine_tune(wrapped := nn.parallel.DistributedDataParallel(model), average, optimizer, 3)
    if torch.distributed.get_rank() == 0:
        states = {"state_dict": wrapped, "state_dict_ema": average.module, "optimizer": optimizer}
        torch.save({name: part.state_dict() for name, part in states.items()}, "last.pth")


def change_head_by_hand(model, average, optimizer, head):
    replacements = dict(zip(model.fc.parameters(), head.parameters(), strict=True))
    for group in optimizer.param_groups:
        group["params"] = [replacements.get(parameter, parameter) for parameter in group["params"]]
    for parameter in replacements:
        del optimizer.state[parameter]
    model.fc, average.module.fc = head, copy.deepcopy(head)
