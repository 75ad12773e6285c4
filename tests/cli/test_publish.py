import functools
import http.server
import json
import os
import subprocess
import threading
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel

from judge import assert_same, assert_same_values, flip_bit, load
from program import ckpt, ckpt_json, refusal
from training import Net, adamw
from weights_digest import weights_digest


@pytest.fixture(autouse=True)
def _input(_in_scratch_folder):
    model = nn.DataParallel(Net())
    torch.save({"model": model.state_dict(), "optimizer": adamw(model.parameters()).state_dict()}, "in.pt")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_torch_hub_and_sha256sum_accept_a_release(monkeypatch):
    ckpt("publish", "in.pt", "release", "--name", "llama-2.5b", "--format", "both")
    subprocess.run(["sha256sum", "--check", "--strict", "SHA256SUMS"], cwd="release", check=True)
    manifest = json.loads(Path("release/llama-2_5b.json").read_text())
    assert manifest["weights_digest"] == weights_digest(Net().state_dict())
    assert (
        manifest["dtypes"]
        == {"float32": manifest["parameters"]}
        == {"float32": sum(map(torch.numel, Net().parameters()))}
    )
    pth, flat = manifest["files"]
    assert pth["name"] == f"llama-2_5b-{pth['sha256'][:8]}.pth"
    assert_same_values(Net().state_dict(), safetensors.torch.load_file(f"release/{flat['name']}"))

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory="release")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{pth['name']}"
        fetch = functools.partial(
            torch.hub.load_state_dict_from_url, url, check_hash=True, progress=False, weights_only=True
        )
        assert_same(Net().state_dict(), fetch("cache"))
        flip_bit(f"release/{pth['name']}", Net().stem.weight)
        with pytest.raises(RuntimeError, match="invalid hash"):
            fetch("other-cache")
        server.shutdown()


def test_the_same_input_publishes_to_the_same_bytes():
    ckpt("publish", "in.pt", "one", "--name", "net", "--format", "both", "--threads", 1)
    os.rename("in.pt", "moved.pt")
    for _ in range(2):
        ckpt("publish", "moved.pt", "two", "--name", "net", "--format", "both", "--threads", 5)
        assert contents("one") == contents("two")


def test_a_later_release_keeps_the_earlier_files():
    ckpt("publish", "in.pt", "release", "--name", "net")
    assert "net.json" in refusal("publish", "in.pt", "release", "--name", "net", "--dtype", "bfloat16")
    (file,) = ckpt_json("publish", "in.pt", "release", "--name", "net", "--dtype", "bfloat16", "--force")[
        "files"
    ]
    assert_same_values(Net().bfloat16().state_dict(), load(file["name"]))
    assert ckpt("hash", "--check", "SHA256SUMS", cwd="release").stdout.count("OK") == 2


def test_ema_gives_weights_for_the_plain_model():
    average = AveragedModel(Net())
    nn.init.ones_(average.module.head.bias)
    assert "no averaged copy" in refusal("publish", "in.pt", "release", "--name", "net", "--ema")
    torch.save({"model": Net().state_dict(), "swa": average.state_dict()}, "in.pt")
    (file,) = ckpt_json("publish", "in.pt", "release", "--name", "net", "--ema")["files"]
    assert_same(average.module.state_dict(), load(file["name"]))


@pytest.mark.parametrize(("value", "flags"), [(torch.nan, []), (1e6, ["--dtype", "float16"])])
def test_non_finite_weights_need_a_flag(value, flags):
    torch.save({"fc.weight": torch.tensor([value])}, "in.pt")
    assert "fc.weight" in refusal("publish", "in.pt", "release", "--name", "net", *flags)
    assert (
        "NaN or infinity"
        in ckpt("publish", "in.pt", "release", "--name", "net", "--allow-non-finite", *flags).stderr
    )


def test_a_name_cannot_leave_the_folder():
    assert "cannot be" in refusal("publish", "in.pt", "release", "--name", "../net")


def test_a_dry_run_writes_nothing():
    assert "would publish" in ckpt("publish", "in.pt", "release", "--name", "net", "--dry-run").stdout
    assert os.listdir() == ["in.pt"]
