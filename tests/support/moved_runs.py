"""Runs that resume with the lines that `ckpt reshard` printed. The model has all that a loader can forget."""

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

from judge import load
from program import ROOT, ckpt_json
from torch_jobs import finish
from training import STEPS_BEFORE, Net, save_on_each_rank, save_on_rank_0, train


class RichNet(Net):
    """With a buffer, a scalar, a frozen layer and a tie. A `blank` one has other values."""

    def __init__(self, blank=False, scalar_shape=(1,)):
        super().__init__()
        self.register_buffer("shift", torch.randn(7))
        self.scale = torch.nn.Parameter(torch.tensor([1.5]).reshape(scalar_shape))
        self.neck.weight = self.stem.weight
        self.blocks[0].norm.requires_grad_(False).weight.data.normal_(1, 0.1)
        for tensor in self.state_dict().values() if blank else ():
            tensor.normal_()

    def forward(self, x):
        return super().forward(x * self.scale + self.shift)


def groups_of(model, blank=False):
    """Matrices and vectors, with settings of their own."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return [
        {
            "params": [p for p in trained if max(p.dim(), 1) == dims],
            "lr": 1.0 if blank else rate,
        }
        for dims, rate in {2: 0.003, 1: 0.01}.items()
    ]


def recipe(*arguments):
    """The lines that reshard prints, which the manual must have too."""
    lines = ckpt_json("reshard", *arguments)["recipe"]
    manual = (ROOT / "docs/resharding.md").read_text()
    for line in lines.replace("with its DDP", "without a DDP").splitlines():
        assert line.startswith(("folder = ", "key, ")) or line in manual
    return lines


def forget_moments(optimizer):
    for state in optimizer.state.values():
        state["exp_avg"].zero_()
        state["exp_avg_sq"].zero_()


def distance(folder, one, other):
    want, got = (load(folder / f"{name}-end.pt") for name in (one, other))
    assert want.keys() == got.keys()
    return max((want[key] - got[key]).abs().max().item() for key in want)


def fsdp2(name, lines=None, fresh_moments=False):
    """Without lines to resume by, it saves the folder `name` on its way."""
    model = RichNet(blank=bool(lines))
    for module in [*model.blocks, model]:
        fully_shard(module)
    optimizer = torch.optim.AdamW(groups_of(model, blank=bool(lines)))
    if lines:
        exec(lines, names := {"torch": torch, "model": model, "optimizer": optimizer})
        assert names["model"] is model
    else:
        train(model, optimizer, 0, STEPS_BEFORE)
        weights, state = get_state_dict(model, optimizer)
        dcp.save({"model": weights, "optimizer": state}, checkpoint_id=name)
    if fresh_moments:
        forget_moments(optimizer)
    finish(name, model, optimizer)


def ddp(name, **options):
    model = DistributedDataParallel(RichNet(**options))
    groups = groups_of(model)
    optimizer = torch.optim.AdamW(groups)
    train(model, optimizer, 0, STEPS_BEFORE)
    save_on_rank_0({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, f"{name}.pt")
    finish(name, model, optimizer)


def zero(name, lines=None, fresh_moments=False):
    model = DistributedDataParallel(RichNet(blank=bool(lines)))
    optimizer = ZeroRedundancyOptimizer(groups_of(model, blank=bool(lines)), torch.optim.AdamW)
    if lines:
        exec(lines, {"torch": torch, "model": model, "optimizer": optimizer})
    else:
        train(model, optimizer, 0, STEPS_BEFORE)
        save_on_each_rank({"model": model.state_dict(), "optimizer": optimizer.optim.state_dict()}, name)
    if fresh_moments:
        forget_moments(optimizer.optim)
    dist.barrier()
    finish(name, model, optimizer)


def parameter_names(prefix=""):
    """What --params takes."""
    model = RichNet()
    names = {parameter: prefix + name for name, parameter in model.named_parameters()}
    return [[names[parameter] for parameter in group["params"]] for group in groups_of(model)]
