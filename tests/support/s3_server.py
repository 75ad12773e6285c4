"""A real S3 server, MinIO, on loopback."""

import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import boto3

from program import ROOT

KEY, SECRET = "test-access-key", "test-secret-value"


class S3Server:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self.client = self.service("s3")

    def service(self, name, key=KEY, secret=SECRET):
        return boto3.Session(key, secret, region_name="us-east-1").client(name, endpoint_url=self.url)

    def variables(self):
        return {"AWS_ENDPOINT_URL": self.url, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}


class Bucket:
    """What boto3 sees of a bucket."""

    def __init__(self, server, name):
        self.client, self.name, self.url = server.client, name, f"s3://{name}"
        self.client.create_bucket(Bucket=name)
        self.earlier_uploads = []
        self.earlier_uploads = self.open_uploads()

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)
        return f"{self.url}/{key}"

    def upload(self, path, key=None):
        """Takes a file or a whole folder, and returns its URL."""
        path, key = Path(path), key or Path(path).name
        for file in filter(Path.is_file, [path, *path.rglob("*")]):
            self.client.upload_file(file, self.name, str(key / file.relative_to(path)))
        return f"{self.url}/{key}"

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def keys(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return [entry["Key"] for page in pages for entry in page.get("Contents", [])]

    def files(self, prefix=""):
        return {key.removeprefix(prefix): self.get(key) for key in self.keys(prefix) if not key.endswith("/")}

    def open_uploads(self):
        """MinIO lists those of all buckets."""
        uploads = self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])
        return [upload for upload in uploads if upload not in self.earlier_uploads]

    def clear(self, prefix):
        for key in self.keys(prefix):
            self.client.delete_object(Bucket=self.name, Key=key)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until_healthy(url, process):
    while process.poll() is None:
        with suppress(OSError), urllib.request.urlopen(f"{url}/minio/health/cluster", timeout=5):
            return
        time.sleep(0.1)
    raise RuntimeError(f"MinIO exited with {process.returncode}")


@contextmanager
def running_s3_server(folder=None, **settings):
    port = free_port()
    settings |= {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    settings |= dict.fromkeys(["MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"], "off")
    with tempfile.TemporaryDirectory(dir=folder) as home:
        command = [
            ROOT / ".conda/bin/minio",
            "server",
            "--quiet",
            "--address",
            f"127.0.0.1:{port}",
            f"{home}/data",
        ]
        environment = {"PATH": os.environ["PATH"], "HOME": home} | settings
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            try:
                wait_until_healthy(f"http://127.0.0.1:{port}", process)
                yield S3Server(port)
            finally:
                process.kill()
