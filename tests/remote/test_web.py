"""Files on a web server."""

from pathlib import Path

import pytest
import torch

from program import ckpt, refusal
from web_servers import Reply, files_of

pytestmark = pytest.mark.usefixtures("weights")


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_file_and_the_shards_of_an_index_are_read(honours_ranges, serve):
    ckpt("convert", "model.pt", "the model", "--format", "hub", "--max-shard-size", "4MB")
    site = serve(files_of(".", honours_ranges))
    site.fault = lambda number, _: "short body" if number == 1 else None
    ckpt("diff", f"{site.url}/model.pt", "model.pt")
    assert site.bytes_sent() < 3.1 * Path("model.pt").stat().st_size
    for folder in ("the model", "the%20model"):
        ckpt("diff", f"{site.url}/{folder}/model.safetensors.index.json", "model.pt")


def test_what_cannot_be_done_is_named(serve):
    site = serve(files_of("."))
    assert "404" in refusal("inspect", f"{site.url}/gone.pt")
    assert "cannot be listed" in refusal("inspect", f"{site.url}/")
    assert "s3://" in refusal("convert", "model.pt", f"{site.url}/out.pt")


def test_a_file_that_changes_meanwhile_is_an_error(serve, weights):
    site = serve(files_of("."))
    torch.save({name: tensor + 1 for name, tensor in weights.items()}, "other.pt")
    site.fault = lambda number, _: number == 1 and Path("other.pt").replace("model.pt") and None
    assert "changed" in ckpt("convert", f"{site.url}/model.pt", "out.pt", code=2).stderr


def test_a_password_and_a_signature_reach_only_their_server(serve):
    storage = serve(files_of("."))
    site = serve(lambda request: Reply(302, b"", {"location": storage.url + request.path}))
    url = site.url.replace("//", "//me:secret@") + "/{}?Signature=secret"
    said = [
        ckpt("inspect", url.format("model.pt"), "--json").stdout,
        ckpt("inspect", url.format("model.pt"), "--html", "page.html").stderr,
        Path("page.html").read_text(),
        ckpt("hash", url.format("model.pt")).stdout,
        refusal("inspect", url.format("gone.pt")),
        refusal("inspect", "model.pt", url.format("extra.pt")),
        refusal("convert", url.format("model.pt"), "model.pt"),
    ]
    assert not [text for text in said if "secret" in text]
    assert all(request.headers["authorization"] and request.query for request in site.requests)
    assert not any(request.headers["authorization"] or request.query for request in storage.requests)


def test_an_index_cannot_lead_to_another_server(serve):
    site, other = serve(files_of(".")), serve(files_of("."))
    Path("folder").mkdir()
    for name in (f"{other.url}/model.pt", "../model.pt", "%2e%2e/model.pt"):
        Path("folder/pytorch_model.bin.index.json").write_text(f'{{"weight_map": {{"a": "{name}"}}}}')
        refusal("inspect", f"{site.url}/folder/pytorch_model.bin.index.json")
    assert not other.requests
    assert all(
        request.target.startswith("/folder/") and "/../" not in request.path for request in site.requests
    )


def test_certificates_are_verified(serve, certificate, monkeypatch):
    site = serve(files_of("."), certificate)
    assert "certificate is not trusted" in refusal("inspect", f"{site.url}/model.pt")
    monkeypatch.setenv("SSL_CERT_FILE", certificate)
    ckpt("diff", f"{site.url}/model.pt", "model.pt")
    plain = serve(files_of("."))
    site.answer = lambda request: Reply(302, b"", {"location": plain.url + request.path})
    assert "not encrypted" in refusal("inspect", f"{site.url}/model.pt")


def test_one_ranks_file_is_refused_as_on_disk(serve):
    for rank in range(2):
        torch.save({"weight": torch.full([4], float(rank))}, f"rank_{rank}.pt")
    site = serve(files_of("."))
    assert "one rank" in refusal("convert", f"{site.url}/rank_0.pt", "out.pt")
    assert "cannot be listed" in refusal("export", "model.pt", "out", "--base-model", f"{site.url}/base")


@pytest.mark.parametrize(
    "url",
    [
        "s3://me:secret@bucket/a.pt",
        "hf://me:secret@org/name",
        "ftp://me:secret@host/a?secret",
        "http:/127.0.0.1:1/a?secret",
    ],
)
def test_a_wrong_address_is_shown_without_its_secrets(url):
    assert "secret" not in refusal("inspect", url)
