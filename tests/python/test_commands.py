"""The commands as functions, which must agree with the program."""

import dataclasses
import logging
import math
import pickle
import typing
from pathlib import Path

import pytest
import torch

import libckpt
from json_contract import Contract
from program import ROOT, ckpt, ckpt_json, files_in

DDP, FSDP = ROOT / "samples/ddp.pt", ROOT / "samples/fsdp-step-3"


def assert_has_fields(result, json):
    if dataclasses.is_dataclass(result):
        for key, value in json.items():
            assert_has_fields(getattr(result, "from_" if key == "from" else key), value)
    elif isinstance(result, list):
        for one, other in zip(result, json, strict=True):
            assert_has_fields(one, other)
    elif isinstance(result, dict):
        assert_has_fields(list(result.values()), [json[key] for key in result])
    else:
        assert result == json or str(result) == json


@pytest.mark.parametrize(
    ("words", "call"),
    [
        (["inspect", DDP, "--stats"], lambda: libckpt.inspect(DDP, stats=True)),
        (["strip-prefix", DDP, "out"], lambda: libckpt.strip_prefix(DDP, "out")),
        (["add-prefix", DDP, "out", "--prefix=-x."], lambda: libckpt.add_prefix(DDP, "out", prefix="-x.")),
        (
            ["rename", DDP, "out", "--map", "[0,9]=a", "--map", "2=b"],
            lambda: libckpt.rename(DDP, "out", map={"[0,9]": "a", "2": "b"}),
        ),
        (
            ["consolidate", FSDP, "out", "--dtype", "bf16"],
            lambda: libckpt.consolidate(FSDP, Path("out"), dtype=torch.bfloat16),
        ),
        (
            ["convert", DDP, "out", "--format", "hub", "--max-shard-size", "1kB"],
            lambda: libckpt.convert(DDP, "out", format="hub", max_shard_size=1000),
        ),
        (
            ["reshard", DDP, "out", "--to", "dcp", "--world-size", 3],
            lambda: libckpt.reshard(DDP, "out", to="dcp", world_size=3),
        ),
        (
            ["average", DDP, DDP, "-o", "out", "--coefficients", "1,3"],
            lambda: libckpt.average([DDP, DDP], output="out", coefficients=[1, 3]),
        ),
        (["transfer", DDP, "out", "--to", FSDP], lambda: libckpt.transfer(DDP, "out", to=FSDP)),
        (
            ["diff", DDP, FSDP, "--weights", "--ignore-prefix"],
            lambda: libckpt.diff(DDP, FSDP, weights=True, ignore_prefix=True),
        ),
        (["hash", DDP, FSDP], lambda: libckpt.hash(DDP, FSDP)),
        (["hash", DDP, "--tensors"], lambda: libckpt.hash(DDP, tensors=True)),
        (["check", DDP], lambda: libckpt.check(DDP, limit={"depth": 99})),
        (["publish", DDP, "out", "--name", "tiny"], lambda: libckpt.publish(DDP, "out", name="tiny")),
        (["pack", DDP, "out"], lambda: libckpt.pack(DDP, "out")),
    ],
    ids=lambda one: one[0] if isinstance(one, list) else "",
)
def test_a_function_writes_and_returns_what_the_program_does(words, call, monkeypatch, capfd):
    for folder in "shell", "python":
        Path(folder).mkdir()
    json = ckpt_json(*words, cwd="shell")
    monkeypatch.chdir("python")
    result = call()
    assert result.ok
    assert len(result.notes) == len(json.pop("notes"))
    assert_has_fields(result, json)
    assert files_in(".") == files_in("../shell")
    assert capfd.readouterr() == ("", "")


def test_every_command_but_the_trainer_s_is_a_function_whose_result_has_the_documented_fields():
    contract = Contract((ROOT / "docs/json.md").read_text())

    def assert_has(kind, table, parent=""):
        while not dataclasses.is_dataclass(kind):
            kind = next(one for one in typing.get_args(kind) if one is not str)
        fields = {name.rstrip("_"): field for name, field in typing.get_type_hints(kind).items()}
        for name, field in contract._members(table, parent).items():
            assert name in fields, field
            if "object" in field.type:
                assert_has(fields[name], field.table, field.name + "[]" * field.type.startswith("list"))
            elif "*" in field.type:
                assert_has(fields[name], f"*{field.type.split('*')[1]}*")

    for (command, *_), table in contract.forms.items():
        if command not in ("train", "verify", "update-bn"):
            assert_has(typing.get_type_hints(getattr(libckpt, command.replace("-", "_")))["return"], table)


def test_no_is_a_result_and_not_an_error():
    torch.save({"w": torch.ones(2)}, "a.pt")
    torch.save({"w": torch.tensor([1, math.nan])}, "b.pt")
    assert libckpt.check("a.pt")
    assert not libckpt.check("b.pt")
    result = libckpt.diff("a.pt", "b.pt")
    assert (result.same, result.differences[0].new_nans) == (False, 1)
    with pytest.raises(TypeError, match="same"):
        bool(result)


@pytest.mark.parametrize(
    ("call", "kinds", "text"),
    [
        (lambda: libckpt.load("missing.pt"), (libckpt.NotFoundError, FileNotFoundError), "^missing.pt: "),
        (lambda: libckpt.hash(DDP, "missing.pt"), (libckpt.NotFoundError,), "missing.pt"),
        (lambda: libckpt.convert(DDP, "taken"), (libckpt.ExistsError, FileExistsError), "pass force=True"),
        (lambda: libckpt.load("taken"), (libckpt.CorruptError,), "^taken: "),
        (lambda: libckpt.convert(DDP), (libckpt.BadRequestError, ValueError), "or pass in_place"),
        (lambda: libckpt.load(DDP, world_size="many"), (libckpt.BadRequestError,), '^world_size "many"'),
        (lambda: libckpt.load(DDP, limit={"depth": 1}), (libckpt.UnsupportedError,), 'pass limit="depth=N"'),
        (lambda: libckpt.load("taken\0.pt"), (ValueError,), "null byte"),
    ],
)
def test_errors_have_their_classes_speak_of_keywords_and_cross_processes(call, kinds, text):
    Path("taken").write_text("not a checkpoint")
    with pytest.raises(libckpt.Error, match=text) as caught:
        call()
    error = pickle.loads(pickle.dumps(caught.value))
    assert all(isinstance(error, kind) for kind in kinds)
    assert (str(error), error.path) == (str(caught.value), caught.value.path)


@pytest.mark.parametrize("name", ["--help", "[a,b]", "-x y", "caf\udce9.pt"])
def test_any_file_name_is_just_a_name(name):
    libckpt.save({"w": torch.ones(1)}, name)
    assert Path(name).is_file()
    assert list(libckpt.load(name)) == ["w"]
    assert len(libckpt.hash(name, name).files) == 2


def test_notes_go_to_logging_and_warnings_to_the_caller(caplog):
    with caplog.at_level(logging.INFO, "libckpt"):
        libckpt.convert(DDP, "out.safetensors")
    assert "holds only the weights" in caplog.text
    ckpt("convert", DDP, "hub", "--format", "hub", "--max-shard-size", "1kB")
    with pytest.warns(libckpt.CheckpointWarning) as caught:
        libckpt.load(min(Path("hub").glob("*.safetensors")), allow_partial=True)
    assert caught[0].filename == __file__
