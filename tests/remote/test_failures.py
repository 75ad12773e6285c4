"""Whichever request fails, and however, the output is right or there is none."""

import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from faults import heed_sigint
from program import BINARY, ROOT, ckpt, refusal
from web_servers import FAULTS, Reply, forwarding_to

SHARDS = ROOT / "samples/fsdp-step-3"
JOBS = {
    "file": "strip-prefix {model} {out}",
    "folder": "reshard {shards} {out} --to dcp --world-size 2",
    "release": "publish {model} {out} --name net",
}


@pytest.fixture
def run_through(s3, serve):
    """Runs a command through a proxy of its own, so that many can run at once."""

    def run(command, fault, **settings):
        proxy = serve(forwarding_to(s3.port))
        proxy.fault = fault
        done = ckpt(*command, code=None, env=os.environ | {"AWS_ENDPOINT_URL": proxy.url} | settings)
        return done, proxy.requests

    return run


def for_each(attempt, values):
    with ThreadPoolExecutor(6) as pool:
        return list(pool.map(attempt, values))


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("job", JOBS)
def test_one_request_fails(job, fault, bucket, run_through):
    torch.save({"module.weight": torch.randn(2_200_000 if job == "file" else 10_000)}, "model.pt")
    inputs = {"model": bucket.upload("model.pt"), "shards": bucket.upload(SHARDS)}

    def run(name, failing):
        command = JOBS[job].format(**inputs, out=f"{bucket.url}/{name}").split()
        impatient = {"CKPT_HTTP_TIMEOUT": "3"} if fault == "stall" and failing is not None else {}
        return run_through(command, lambda number, _: fault if number == failing else None, **impatient)

    requests, right = run("right", None)[1], bucket.files("right")

    def attempt(failing):
        done, _ = run(f"out-{failing}-", failing)
        assert done.returncode in ((0, 2) if fault == 403 else (0,)), (failing, done.stderr)
        assert bucket.files(f"out-{failing}-") == (right if done.returncode == 0 else {}), (
            failing,
            done.stderr,
        )
        bucket.clear(f"out-{failing}-")

    assert right
    for_each(attempt, range(len(requests)))
    assert not bucket.open_uploads()


def test_a_replaced_folder_is_never_a_mixture_that_loads(bucket, run_through):
    for name in ("old", "new"):
        torch.save({f"{layer}.weight": torch.randn(10_000) for layer in range(3)}, f"{name}.pt")
    options = ["--format", "hub", "--max-shard-size", "50kB", "--force"]
    for name in ("old", "new"):
        ckpt("convert", f"{name}.pt", f"{bucket.url}/{name}", *options)
    old, new = bucket.files("old"), bucket.files("new")

    def attempt(failing):
        """From this request on nothing works, as if the machine were gone."""
        url = f"{bucket.url}/out-{failing}-"
        ckpt("convert", "old.pt", url, *options)
        _, requests = run_through(
            ["convert", "new.pt", url, *options], lambda number, _: 403 if number >= failing else None
        )
        files = bucket.files(f"out-{failing}-")
        if any(request.method == "PUT" and "partNumber" in request.query for request in requests[failing:]):
            assert files == old
        if files not in (old, new):
            refusal("convert", url, "mixture.pt")
        return len(requests)

    for_each(attempt, range(attempt(1000)))


@pytest.mark.usefixtures("weights")
def test_a_download_goes_on_from_where_it_stopped(bucket, proxy):
    url = bucket.upload("model.pt")
    proxy.fault = lambda _, request: "short body" if len(proxy.requests) < 8 else None
    ckpt("diff", url, "model.pt")
    assert [request.headers["range"] for request in proxy.requests[:2]] == [
        "bytes=0-1048575",
        "bytes=524288-1048575",
    ]


@pytest.mark.usefixtures("weights")
def test_retries_end(bucket, proxy):
    url = bucket.upload("model.pt")
    proxy.fault = lambda *_: 503
    assert "HTTP 503" in refusal("inspect", url)
    assert 2 < len(proxy.requests) <= 10


def test_an_object_that_changes_meanwhile_is_an_error(bucket, proxy, weights):
    url = bucket.upload("model.pt")
    torch.save({name: tensor + 1 for name, tensor in weights.items()}, "model.pt")
    proxy.fault = lambda number, _: number == 1 and bucket.upload("model.pt") and None
    assert "changed" in refusal("convert", url, "out.pt")


@pytest.mark.usefixtures("weights")
def test_a_rival_that_finishes_first_keeps_its_object(bucket, proxy):
    def rival(_, request):
        if request.method == "POST" and "uploadId" in request.query:
            bucket.put("out.pt", b"the rival's")

    proxy.fault = rival
    assert "exists" in refusal("convert", "model.pt", f"{bucket.url}/out.pt")
    assert bucket.files() == {"out.pt": b"the rival's"}
    assert not bucket.open_uploads()


@pytest.mark.usefixtures("weights")
def test_a_completion_that_fails_in_its_body_is_tried_again(bucket, proxy):
    forward, failures = proxy.answer, [Reply(200, b"<Error><Code>InternalError</Code></Error>")]
    proxy.answer = lambda request: (
        failures.pop()
        if failures and request.method == "POST" and "uploadId" in request.query
        else forward(request)
    )
    ckpt("convert", "model.pt", f"{bucket.url}/out.pt")
    assert not failures
    ckpt("diff", "model.pt", f"{bucket.url}/out.pt")


@pytest.mark.usefixtures("weights")
def test_ctrl_c_aborts_the_upload(bucket, proxy):
    is_uploading = threading.Event()
    proxy.fault = lambda _, request: (
        (is_uploading.set() or "stall") if "partNumber" in request.query else None
    )
    with subprocess.Popen(
        [BINARY, "convert", "model.pt", f"{bucket.url}/out.pt"], preexec_fn=heed_sigint
    ) as process:
        assert is_uploading.wait(30)
        process.send_signal(signal.SIGINT)
        assert process.wait(15) != 0
    assert not bucket.keys()
    assert not bucket.open_uploads()


@pytest.mark.usefixtures("weights")
def test_a_damaged_input_leaves_no_object(bucket):
    data = bytearray(Path("model.pt").read_bytes())
    data[-100_000] ^= 1
    assert "CRC" in refusal("convert", bucket.put("in.pt", bytes(data)), f"{bucket.url}/out.pt")
    assert bucket.keys() == ["in.pt"]
    assert not bucket.open_uploads()


def test_the_slower_of_two_forced_writers_deletes_nothing(bucket, run_through):
    def command(ranks):
        return ["reshard", SHARDS, f"{bucket.url}/out", "--to", "dcp", "--world-size", ranks, "--force"]

    ckpt(*command(2))
    won = []

    def rival(_, request):
        if request.method in ("PUT", "DELETE") and not request.query and not won:
            won.append(ckpt(*command(3)) and bucket.files())

    done, _ = run_through(command(4), rival)
    assert done.returncode == 2
    assert [bucket.files()] == won


def test_a_failed_release_leaves_a_true_list_of_sums(bucket, run_through):
    ckpt("publish", ROOT / "samples/ddp.pt", bucket.url, "--name", "first")
    done, _ = run_through(
        ["publish", SHARDS, bucket.url, "--name", "second"],
        lambda _, request: 403 if request.method == "PUT" and request.path.endswith("second.json") else None,
    )
    assert done.returncode == 2
    ckpt("hash", "--check", f"{bucket.url}/SHA256SUMS")


def test_releases_at_the_same_time_are_all_listed(bucket, run_through):
    done = for_each(
        lambda name: run_through(
            ["publish", SHARDS, bucket.url, "--name", name], lambda *_: time.sleep(0.02)
        )[0],
        "abcd",
    )
    assert [one.stderr for one in done if one.returncode] == []
    assert ckpt("hash", "--check", f"{bucket.url}/SHA256SUMS").stdout.count("OK") == 4
