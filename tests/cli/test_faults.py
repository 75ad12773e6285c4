"""Whatever fails, inputs are whole, the output is the old or the whole new one, and nothing is left over."""

import contextlib
import errno
import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import safetensors.torch
import torch

from configs import built_in, written
from faults import can_mount, finish, save_run, start, stopped_at
from judge import assert_same_values, load
from program import BINARY, ckpt, files_in, refusal

WRITING = [
    "strip-prefix in.pt out",
    "strip-prefix out --in-place",
    "add-prefix in.pt out",
    "rename in.pt out --like like.pt",
    "convert in.pt out --format safetensors",
    "average in.pt in.pt -o out",
    "consolidate shards out",
    "consolidate shards out --format hub --max-shard-size 20B",
    "reshard in.pt out --to dcp --world-size 2",
    "reshard in.pt out --to deepspeed",
    "reshard in.pt out --to zero --world-size 2",
    "publish in.pt out --name model",
    "pack shards out",
    "unpack file.ckz out",
    "unpack folder.ckz out",
    "recover cut.pt out",
]


def make_inputs(seed):
    save_run("in.pt", seed)
    torch.save({"net.a": torch.ones(3), "net.b": torch.arange(4)}, "like.pt")
    content = Path("in.pt").read_bytes()
    Path("cut.pt").write_bytes(content[: content.index(b"/data/2")])
    ckpt("reshard", "in.pt", "shards", "--to", "dcp", "--force")
    ckpt("pack", "in.pt", "file.ckz", "--force")
    ckpt("pack", "shards", "folder.ckz", "--force")


def put_back(files):
    for path in Path().iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path, content in sorted(files.items()):
        path.mkdir() if content is False else path.write_bytes(content)


def fail_each_call_in_turn(command, kinds, flag, **environment):
    before = files_in(".")
    ckpt(*command.split(), code=None)
    after = files_in(".")
    assert before != after
    for kind in kinds:
        for number in itertools.count(1):
            put_back(before) if files_in(".") != before else None
            flag.unlink(missing_ok=True)
            run = start(command, f"{kind} {number} {errno.EIO}", flag, **environment)
            error = run.communicate()[1].decode()
            if not flag.exists():
                assert number > 1, kind
                assert files_in(".") == after
                break
            assert run.returncode == 2, (kind, number, error)
            assert "Input/output error" in error.splitlines()[-1]
            assert files_in(".") in (before, after), (kind, number)


def make_old_output(command):
    make_inputs(seed=1)
    shutil.copy("in.pt", "out") if "--in-place" in command else ckpt(*command.split(), code=None)
    make_inputs(seed=2)


@pytest.mark.parametrize("command", WRITING)
def test_every_call_fails_in_turn_while_replacing(command, flag):
    make_old_output(command)
    fail_each_call_in_turn(f"{command} --force", ["read", "write", "sync", "rename"], flag)


@pytest.mark.parametrize("command", [WRITING[0], WRITING[8], WRITING[11]])
def test_every_call_fails_in_turn_for_a_new_output(command, flag):
    make_inputs(seed=1)
    fail_each_call_in_turn(f"{command} --sync", ["write", "sync", "rename"], flag)


def test_a_folder_is_never_lost_where_it_cannot_be_exchanged(flag):
    make_old_output(WRITING[8])
    fail_each_call_in_turn(f"{WRITING[8]} --force", ["rename"], flag, CKPT_NO_RENAME_FLAGS="1")


def test_the_trainer_keeps_its_last_checkpoint(flag):
    config = built_in()
    config["model"]["hidden_dims"], config["optimizer"]["momentum"] = [], 0
    ckpt("train", written(config), "--steps", 1, "--out", "run")
    command = "train config.json --steps 1 --resume run/last.pt --out run"
    fail_each_call_in_turn(command, ["write", "sync", "rename"], flag)


@pytest.mark.parametrize("command", [WRITING[0], WRITING[8], WRITING[12]])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_keeps_the_old_output_and_a_later_run_clears_up(command, number, flag):
    make_old_output(command)
    before = files_in(".")
    assert start(f"{command} --force", f"write 2 {-number}", flag).wait() == -number
    assert (files_in(".") == before) == (number != signal.SIGKILL)
    other = "out/other.pt" if os.path.isdir("out") else "other.pt"
    ckpt("convert", "in.pt", other)
    os.remove(other)
    assert files_in(".") == before


@pytest.mark.parametrize("command", [WRITING[7], *WRITING[8:11]])
def test_a_kill_during_the_commit_never_leaves_a_mixture_that_opens(command, flag):
    make_old_output(command)
    shutil.copytree("out", "old")
    ckpt(*command.replace("out", "new").split())
    before = files_in(".")
    for number in itertools.count(1):
        if start(f"{command} --force", f"rename {number} {-signal.SIGKILL}", flag).wait() == 0:
            break
        said = ckpt("diff", "out", "old", code=None)
        if said.returncode == 2:
            (replaced,) = Path("out").glob("ckpt-replaced-*")
            assert replaced.name in said.stderr
            shutil.copytree(replaced, "out", dirs_exist_ok=True)
            shutil.rmtree(replaced)
            ckpt("diff", "out", "old")
        elif said.returncode == 1:
            ckpt("diff", "out", "new")
        put_back(before)
    assert number > 4


def test_of_two_writers_one_wins_whole(flag):
    save_run("first.pt", 1)
    save_run("second.pt", 2)
    slow = stopped_at("convert first.pt out", "write 1", flag)
    ckpt("convert", "second.pt", "out")
    assert "exists already" in finish(slow)
    ckpt("diff", "second.pt", "out")
    slow = stopped_at("convert first.pt out --force", "write 1", flag)
    ckpt("convert", "second.pt", "out", "--force")
    assert "another program wrote it" in finish(slow)
    ckpt("diff", "second.pt", "out")
    assert sorted(os.listdir()) == ["first.pt", "out", "second.pt"]


@pytest.mark.parametrize("moment", ["read 1", "write 1", "rename 1"])
def test_in_place_leaves_a_save_that_arrived_meanwhile(moment, flag):
    save_run("last.pt", 1)
    save_run("newer.pt", 2)
    newer = Path("newer.pt").read_bytes()
    slow = stopped_at("strip-prefix last.pt --in-place", moment, flag)
    os.replace("newer.pt", "last.pt")
    assert "another program wrote it" in finish(slow)
    assert files_in(".") == {Path("last.pt"): newer}


@pytest.mark.parametrize("moment", ["write 1", "rename 1"])
@pytest.mark.parametrize(("name", "code"), [("notes.txt", 0), ("model.safetensors", 2)])
def test_a_file_that_arrives_in_the_output_folder_survives(name, code, moment, flag):
    save_run("in.pt", 1)
    ckpt("convert", "in.pt", "out", "--format", "hub")
    slow = stopped_at("convert in.pt out --format hub --force", moment, flag)
    Path("arriving").write_text("newer")
    os.replace("arriving", f"out/{name}")
    finish(slow)
    assert (slow.returncode, Path("out", name).read_text()) == (code, "newer")
    assert sorted(os.listdir()) == ["in.pt", "out"]


@pytest.mark.parametrize(
    ("command", "moment"), [(WRITING[0], "lock"), (WRITING[8], "lock"), (WRITING[8], "made")]
)
def test_a_writer_starts_again_if_another_clears_what_it_has_not_yet_locked(command, moment, flag):
    make_inputs(seed=1)
    slow = stopped_at(command, f"{moment} 1", flag)
    (unlocked,) = Path().glob(".ckpt-*")
    ckpt("convert", "in.pt", "other.pt")
    assert not unlocked.exists()
    said = finish(slow)
    assert slow.returncode == 0, said
    ckpt("diff", "--weights", "--ignore-prefix", "in.pt", "out")


def test_publishers_that_share_a_folder_are_both_listed(flag):
    make_inputs(seed=1)
    slow = stopped_at("publish in.pt out --name first", "rename 2", flag)
    other = subprocess.Popen([BINARY, "publish", "in.pt", "out", "--name", "second"])
    with contextlib.suppress(subprocess.TimeoutExpired):
        other.wait(timeout=0.5)  # enough to overtake, if nothing holds it back
    finish(slow)
    assert (slow.returncode, other.wait()) == (0, 0)
    listed = Path("out/SHA256SUMS").read_text().split()[1::2]
    assert [name.partition("-")[0] for name in listed] == ["first", "second"]
    assert sorted(os.listdir("out")) == sorted(["SHA256SUMS", "first.json", "second.json", *listed])


@pytest.mark.parametrize("change", ["shrinks", "is saved over", "is renamed over"])
def test_an_input_that_changes_is_refused_or_read_as_it_was(change, flag):
    old, new = ({"a": torch.randn(500_000)} for _ in range(2))
    safetensors.torch.save_file(old, "in")
    os.utime("in", (0, 0))
    safetensors.torch.save_file(new, "new")
    run = stopped_at("convert in out", "write 1", flag)
    if change == "is renamed over":
        os.replace("new", "in")
        finish(run)
        assert_same_values(old, load("out"))
        return
    Path("in").write_bytes(Path("new").read_bytes()[: 1000 if change == "shrinks" else None])
    assert "while being read" in finish(run)
    assert sorted(os.listdir()) == ["in", "new"]


def test_an_output_that_is_the_input_by_another_name():
    make_inputs(seed=1)
    ckpt("reshard", "in.pt", "ranks", "--to", "zero", "--world-size", 2)
    os.symlink("in.pt", "soft.pt")
    os.link("in.pt", "hard.pt")
    os.symlink("shards", "alias")
    for command in ("convert", "pack", "recover"):
        for output in ("soft.pt", "hard.pt", "shards/../in.pt"):
            assert "input" in refusal(command, "in.pt", output, "--force")
        assert "input" in refusal(command, "shards", "alias/.metadata", "--force")
    assert "input" in refusal(
        "convert", "ranks", "ranks/optimizer-rank1-of-2.pt", "--weights-only", "--force"
    )
    assert "input" in refusal("reshard", "shards", "alias", "--to", "dcp", "--force")


@pytest.mark.parametrize(
    "command",
    [
        "average shards in.pt -o {}",
        "average in.pt shards -o {}",
        "rename in.pt {} --like shards",
        "recover in.pt {} --fill-from shards",
    ],
)
@pytest.mark.parametrize("layout", ["dcp", "zero"])
def test_no_file_of_a_second_input_is_the_output_even_if_it_is_not_read(command, layout):
    save_run("in.pt", seed=1)
    ckpt("reshard", "in.pt", "shards", "--to", layout, "--world-size", 2)
    shards = [path for path in Path("shards").rglob("*") if path.is_file()]
    assert len(shards) > 1
    for output in [*shards, "shards --format hub"]:
        words = command.format(output).split()
        assert refusal(*words, "--force").rstrip().endswith("it is an input; name another output")


def test_replacing_keeps_the_permissions():
    make_inputs(seed=1)
    for path, mode, command in [
        ("like.pt", 0o604, ["convert"]),
        ("shards", 0o710, ["reshard", "--to", "dcp"]),
    ]:
        os.chmod(path, mode)
        ckpt(*command, "in.pt", path, "--force")
        assert os.stat(path).st_mode & 0o777 == mode


def test_a_closed_pipe_ends_the_program_quietly():
    torch.save({f"tensor{index}": torch.ones(1) for index in range(3000)}, "in.pt")
    run = subprocess.Popen(
        [BINARY, "inspect", "in.pt", "--json"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    run.stdout.close()
    assert (run.stderr.read(), run.wait()) == (b"", -signal.SIGPIPE)


@pytest.mark.skipif(not can_mount(), reason="needs user namespaces")
@pytest.mark.parametrize(("options", "cause"), [("size=200k", "No space left"), ("ro", "Read-only")])
@pytest.mark.parametrize("command", ["convert", "pack", "reshard --to dcp"])
def test_a_full_or_read_only_disk(command, options, cause):
    torch.save({"a": torch.randn(500_000)}, "in.pt")
    os.mkdir("disk")
    script = f'mount -t tmpfs -o {options} none disk && "$0" {command} in.pt disk/out; echo $? $(ls -A disk)'
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script, BINARY], capture_output=True, text=True)
    assert done.stdout == "2\n"
    assert cause in done.stderr


@pytest.mark.parametrize(
    "fault", [f"write 1 {errno.EINVAL}", f"rename 1 {errno.ENOSYS}", f"rename 2 {errno.EMFILE}"]
)
def test_a_mounted_bucket_is_refused_before_the_work_starts(fault, flag):
    save_run("in.pt", 0)
    command = "convert in.pt out --format hub"
    assert "s3://BUCKET/KEY" in finish(start(command, fault, flag, CKPT_ON_FUSE="1"))
    assert os.listdir() == ["in.pt"]
    finish(start(command, "none 0 0", flag, CKPT_ON_FUSE="1"))
    assert os.listdir("out") == ["model.safetensors"]
