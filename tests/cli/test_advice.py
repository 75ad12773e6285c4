"""Every remedy that a command prints can be followed: the command takes it, and gets past the error."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from hub_models import save_model
from program import ROOT, ckpt

COMMANDS = [
    "inspect IN",
    "check IN",
    "hash --weights IN",
    "diff IN IN",
    "strip-prefix IN out.pt",
    "strip-prefix IN out.safetensors",
    "add-prefix IN out.pt",
    "rename IN out.pt --map ^=net.",
    "rename plain.pt out.pt --like IN",
    "convert IN out.pt",
    "convert IN out.safetensors",
    "convert IN out.pt --strip-prefix --dtype float16 --optimizer-keys name",
    "consolidate IN out --format hub",
    "reshard IN out --to zero",
    "reshard IN out --to deepspeed",
    "average IN IN -o out.pt",
    "recover IN out.pt",
    "recover plain.pt out.pt --fill-from IN",
    "publish IN out --name net",
    "publish IN out --name net --like plain.pt",
    "check IN --like plain.pt",
    "transfer IN out.pt --to plain.pt",
    "export IN out",
    "pack IN out.ckz",
    "unpack IN out.pt",
]


def model(value=1.0):
    return {"fc.weight": torch.full((40, 40), value), "head.weight": torch.full((40, 40), value + 1)}


def saved(content):
    torch.save(content, "in.pt")
    return "in.pt"


def truncated():
    os.truncate(saved(model()), 9000)
    return "in.pt"


def flipped_bit():
    content = bytearray(Path(saved(model())).read_bytes())
    content[3000] ^= 1
    Path("in.pt").write_bytes(content)
    return "in.pt"


def unfinished_download():
    save_file(model() | {"last.weight": torch.ones(40, 40)}, "in.safetensors")
    content = Path("in.safetensors").read_bytes()
    Path("in.safetensors").write_bytes(content[:-9000] + bytes(9000))
    return "in.safetensors"


def one_hub_shard():
    ckpt("convert", saved(model()), "hub", "--format", "hub", "--max-shard-size", "7kB")
    return "hub/model-00001-of-00002.safetensors"


def hub_without_index():
    one_hub_shard()
    os.remove("hub/model.safetensors.index.json")
    return "hub"


def dcp_without_metadata():
    ckpt("reshard", saved(model()), "dcp", "--to", "dcp")
    os.remove("dcp/.metadata")
    return "dcp"


def two_tags():
    for tag in "global_step3", "it's late":
        shutil.copytree(ROOT / "tests/recorded/stage2/global_step3", f"run/{tag}")
    return "run"


def moved_base():
    torch.save(model(2.0), "base.pt")
    ckpt("pack", saved(model()), "in.ckz", "--base", "base.pt")
    os.renames("base.pt", "archive/base.pt")
    return "in.ckz"


def unnamed_optimizer():
    state = {
        "state": {0: {"momentum_buffer": torch.ones(40, 40)}},
        "param_groups": [{"lr": 1, "params": [0]}],
    }
    return saved({"model": model(), "optimizer": state})


def existing_output():
    for name in "out.pt", "out.safetensors", "out.ckz":
        Path(name).touch()
    ckpt("reshard", saved(model()), "out", "--to", "dcp")
    return "in.pt"


def tensor_that_no_rule_knows():
    os.mkdir("ranks")
    Path("ranks/params.json").write_text(json.dumps({"dim": 2, "n_heads": 1}))
    for rank in range(2):
        own = {"layers.0.attention.wq.weight": torch.ones(1, 2), "fc.weight": torch.rand(2, 2)}
        torch.save(own, f"ranks/consolidated.0{rank}.pth")
    return "ranks"


def many_dimensions():
    return saved({"fc.weight": torch.ones([1] * 65)})


INPUTS = {
    "two models": lambda: saved({"generator": model(), "discriminator": model(3.0)}),
    "sparse": lambda: saved(model() | {"fc.mask": torch.eye(3).to_sparse()}),
    "inner module": lambda: saved(
        {"features.module.0.weight": torch.ones(2, 2), "fc.weight": torch.ones(2, 2)}
    ),
    "pickled module": lambda: saved(torch.nn.Linear(2, 2)),
    "not finite": lambda: saved(model(float("nan"))),
    "too large": lambda: saved(model(1e10)),
    "extra state": lambda: saved(model() | {"fc._extra_state": {"by": "someone"}}),
    "runs code": lambda: saved({"model": model(), "hook": os.system}),
} | {
    make.__name__: make
    for make in [
        truncated,
        flipped_bit,
        unfinished_download,
        one_hub_shard,
        hub_without_index,
        dcp_without_metadata,
        two_tags,
        moved_base,
        unnamed_optimizer,
        existing_output,
        tensor_that_no_rule_knows,
        many_dimensions,
    ]
}

# What a user would put where a message leaves the value to them.
VALUES = {
    "PATH": "generator",
    "TAG": "global_step3",
    "EARLIER": "archive/base.pt",
    "FILE": "params.json",
    "MODEL": "pretrained",
    "N": "2",
    "rank=N": "rank=65",
}
WORD = r"""(?:'[^']*'|\\'|[^\s'])+"""


def remedies_in(message, command):
    """Each as the command lines that follow it, with IN for the input."""
    takes_value = set(
        re.findall(r"(--[a-z-]+) [^\s]", ckpt(command[0], "--help").stdout.partition("Examples:")[0])
    )
    for flag, value in re.findall(rf"\bpass (--[a-z-]+)(?: ({WORD}))?", message):
        added = [flag, VALUES.get(value) or shlex.split(value)[0]] if flag in takes_value else [flag]
        if flag in command:
            position = command.index(flag)
            yield [command[:position] + added + command[position + len(added) :]]
        else:
            yield [command + added]
    for is_first, other in re.findall(r"(first )?run `ckpt ([^`]+)`", message):
        name, *options = (VALUES.get(word, word) for word in shlex.split(other))
        operands = {"inspect": ["IN"], "diff": ["IN", "IN"]}.get(name, ["IN", "first.pt"])
        then = [["first.pt" if word == "IN" else word for word in command]] if is_first else []
        yield [[name, *operands, *options], *then]


@pytest.mark.parametrize("kind", INPUTS)
def test_every_remedy_can_be_followed(kind):
    path = INPUTS[kind]()
    torch.save(model(), "plain.pt")
    Path("params.json").write_text(json.dumps([["fc.weight"]]))
    save_model("pretrained", config={"model_type": "custom"})
    before = set(os.listdir())

    def run(words):
        done = ckpt(*(path if word == "IN" else word for word in words), code=None)
        return done.returncode, done.stdout + done.stderr

    def clear_outputs():
        for name in set(os.listdir()) - before:
            shutil.rmtree(name) if os.path.isdir(name) else os.remove(name)

    followed = 0
    for command in map(str.split, COMMANDS):
        code, said = run(command)
        clear_outputs()
        for line in said.splitlines() if code else []:
            for steps in remedies_in(line, command):
                results = [run(step) for step in steps]
                clear_outputs()
                complaint = re.split(r"; (?:pass|first run|run) [-`]", line)[0].removeprefix("ckpt: ")
                assert complaint not in results[-1][1] or results[-1][0] < code, (steps, line)
                assert not re.search("has no option|the usage is", str(results)), (steps, line, results)
                assert steps[0][0] == command[0] or results[0][0] < 2, (steps, line, results)
                followed += 1
    assert (followed > 0) == (
        kind not in ("hub_without_index", "dcp_without_metadata")
    )  # nothing rescues those
