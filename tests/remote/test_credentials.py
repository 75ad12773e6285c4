"""S3 takes its settings from where AWS's own tools do. Roles come from stand-ins on loopback."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from time import sleep

import pytest

from program import ROOT, ckpt, refusal
from s3_server import KEY, SECRET, Bucket, running_s3_server
from web_servers import Reply, forwarding_to

SAMPLE = ROOT / "samples/ddp.pt"


@pytest.fixture
def url(bucket, monkeypatch):
    """An object, and an environment with no credentials for it."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("HOME", str(Path.cwd()))
    Path(".aws").mkdir()
    return bucket.upload(SAMPLE)


@pytest.fixture
def role(s3):
    """Makes temporary credentials that the server accepts, as a role's endpoint gives them."""

    def credentials(seconds=3600):
        given = s3.service("sts").assume_role(RoleArn="arn:aws:iam::1:role/reader", RoleSessionName="test")[
            "Credentials"
        ]
        expiry = (datetime.now(UTC) + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")
        return given | {"Code": "Success", "Version": 1, "Token": given["SessionToken"], "Expiration": expiry}

    return credentials


def test_a_profile_gives_the_keys_and_the_endpoint(url, s3, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_PROFILE", "lab")
    Path(".aws/credentials").write_text(
        f"[lab]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
    )
    Path(".aws/config").write_text(f"[profile lab]\nendpoint_url = {s3.url}\n")
    ckpt("diff", url, SAMPLE)
    Path(".aws/config").write_text(
        "[profile lab]\nendpoint_url = http://127.0.0.1:1\nservices = own\n[services own]\ns3 =\n  "
        f"endpoint_url = {s3.url}\n"
    )
    ckpt("diff", url, SAMPLE)


def test_a_misspelt_profile_is_refused(url, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "lba")
    assert '"lba", which does not exist' in refusal("inspect", url)


def test_a_process_gives_the_keys(url, role):
    Path("keys.json").write_text(json.dumps(role()))
    Path(".aws/config").write_text(f"[default]\ncredential_process = cat {Path.cwd()}/keys.json\n")
    ckpt("diff", url, SAMPLE)


def test_a_session_token_is_sent_and_never_shown(url, role, monkeypatch):
    given = role()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", given["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", given["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", given["Token"])
    ckpt("diff", url, SAMPLE)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")
    done = ckpt("inspect", url, "--json", code=2)
    said = done.stdout + done.stderr
    assert all(words in said for words in (url, "403", "AWS_ACCESS_KEY_ID", "check the key"))
    assert not any(secret in said for secret in (given["Token"], given["AccessKeyId"], "a-wrong-secret"))


def test_a_container_role_is_renewed_before_it_expires(url, role, serve, proxy, monkeypatch):
    endpoint = serve(lambda _: Reply(200, json.dumps(role(seconds=3)).encode()))
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{endpoint.url}/credentials")
    proxy.fault = lambda number, _: sleep(2) or 503 if number == 0 else None
    ckpt("diff", url, SAMPLE)
    assert len({request.headers["x-amz-security-token"] for request in proxy.requests}) >= 2


def test_sso_is_refused_with_advice(url):
    Path(".aws/config").write_text("[default]\nsso_session = lab\n")
    assert "aws configure export-credentials" in refusal("inspect", url)


def test_a_public_bucket_needs_no_credentials(url, bucket):
    assert "--no-sign-request" in refusal("inspect", url)
    assert "with no credentials" in refusal("inspect", url, "--no-sign-request")
    allowed = {
        "Effect": "Allow",
        "Principal": "*",
        "Action": "s3:GetObject",
        "Resource": f"arn:aws:s3:::{bucket.name}/*",
    }
    bucket.client.put_bucket_policy(
        Bucket=bucket.name, Policy=json.dumps({"Version": "2012-10-17", "Statement": [allowed]})
    )
    ckpt("diff", url, SAMPLE, "--no-sign-request")


def test_the_region_of_the_bucket_is_found(monkeypatch):
    with running_s3_server(MINIO_SITE_REGION="eu-north-1") as server:
        for name, value in server.variables().items():
            monkeypatch.setenv(name, value)
        bucket = Bucket(server, "far-away")
        ckpt("convert", SAMPLE, f"{bucket.url}/out.pt")
        ckpt("diff", SAMPLE, f"{bucket.url}/out.pt")


def test_a_proxy_is_used(bucket, s3, serve, monkeypatch):
    url, proxy = bucket.upload(SAMPLE), serve(forwarding_to(s3.port))
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    ckpt("diff", url, SAMPLE)
    assert proxy.requests[0].target.startswith(s3.url)


def test_an_instance_role_gives_the_keys(url, role, serve, monkeypatch):
    answers = {"token": "a-session", "": "reader", "reader": json.dumps(role())}
    metadata = serve(lambda request: Reply(200, answers[request.path.rpartition("/")[2]].encode()))
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.url)
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    ckpt("diff", url, SAMPLE)


@pytest.mark.parametrize("action", ["AssumeRole", "AssumeRoleWithWebIdentity"])
def test_a_role_is_assumed(action, url, role, serve, certificate, monkeypatch):
    given = role()
    fields = "".join(
        f"<{name}>{given[name]}</{name}>"
        for name in ("AccessKeyId", "SecretAccessKey", "SessionToken", "Expiration")
    )
    result = f"<{action}Result><Credentials>{fields}</Credentials></{action}Result>"
    reply = f"<{action}Response>{result}</{action}Response>"
    try:
        sts = serve(lambda _: Reply(200, reply.encode()), certificate, port=443)
    except OSError:
        pytest.skip("aws-c-auth asks for a role only at port 443, which cannot be used here")
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", "localhost")
    monkeypatch.setenv("AWS_CA_BUNDLE", certificate)
    Path("token").write_text("an-identity")
    source = "source_profile = own" if action == "AssumeRole" else "web_identity_token_file = token"
    Path(".aws/config").write_text(
        f"[default]\nregion = us-east-1\nrole_arn = arn:aws:iam::1:role/reader\n{source}\n"
    )
    Path(".aws/credentials").write_text("[own]\naws_access_key_id = own\naws_secret_access_key = own\n")
    ckpt("diff", url, SAMPLE)
    assert f"Action={action}&".encode() in sts.requests[0].body
