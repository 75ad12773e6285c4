import itertools
import os
import subprocess
from contextlib import ExitStack

import pytest
import torch

from program import ROOT
from s3_server import Bucket, running_s3_server
from web_servers import Server, forwarding_to

BUCKET_NUMBERS = itertools.count()
NOWHERE = "http://127.0.0.1:1"


@pytest.fixture(autouse=True, scope="package")
def _no_settings_of_this_machine(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.upper().startswith(("AWS_", "HF_", "HUGGING_FACE_")) or name.upper().endswith(
                ("_PROXY", "_CA_BUNDLE")
            ):
                patch.delenv(name)
        home = tmp_path_factory.mktemp("home")
        settings = {
            "HOME": home,
            "HF_HOME": home / "huggingface",
            "HF_ENDPOINT": NOWHERE,
            "AWS_ENDPOINT_URL": NOWHERE,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        for name, value in settings.items():
            patch.setenv(name, str(value))
        yield


@pytest.fixture(scope="package")
def s3(_no_settings_of_this_machine):
    with running_s3_server() as server:
        yield server


@pytest.fixture
def bucket(s3, monkeypatch):
    for name, value in s3.variables().items():
        monkeypatch.setenv(name, value)
    return Bucket(s3, f"bucket-{next(BUCKET_NUMBERS)}")


@pytest.fixture
def serve():
    """Starts a server that lasts until the end of the test."""
    with ExitStack() as servers:
        yield lambda *arguments, **options: servers.enter_context(Server(*arguments, **options))


@pytest.fixture
def proxy(s3, bucket, serve, monkeypatch):
    """The program's requests to S3 pass through it."""
    server = serve(forwarding_to(s3.port))
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    return server


@pytest.fixture
def weights():
    """They are saved as model.pt, which takes two parts to upload and several requests to fetch."""
    saved = {f"module.{layer}.weight": torch.randn(768, 1024) for layer in range(3)}
    torch.save(saved, "model.pt")
    return saved


@pytest.fixture
def certificate():
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"]
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "own.key", "-out", "own.pem"]
    subprocess.run([ROOT / ".conda/bin/openssl", *request, *subject], check=True, capture_output=True)
    return "own.pem"
