"""The seeds of the target `replies`: a call, and what S3 or the Hub answers to each of its requests."""

import json

CONTENT = "0123456789" * 8
TAG = 'etag: "abc"'


def reply(status, *headers, body=""):
    return str(status), "\n".join([*headers, "", body]).encode()


def xml(root, content, status=200):
    return reply(status, body=f'<?xml version="1.0" encoding="UTF-8"?><{root}>{content}</{root}>')


def error(status, code, more=""):
    return xml("Error", f"<Code>{code}</Code>{more}", status)


def part(begin, end, status=206):
    return reply(status, TAG, f"content-range: bytes {begin}-{end - 1}/80", body=CONTENT[begin:end])


def page(content):
    return xml("ListBucketResult", f"<EncodingType>url</EncodingType>{content}")


WHOLE = reply(200, TAG, "content-length: 80", body=CONTENT)
STARTED = xml("InitiateMultipartUploadResult", "<UploadId>1</UploadId>")
PARTS = [reply(200, TAG), xml("CopyPartResult", "<ETag>&quot;abc&quot;</ETag>")]
COMMIT = reply(200, body='{"sha": "0123abcd"}')
FILES = json.dumps([{"type": "file", "path": "a/model.bin", "size": 80}])
CALLS = [
    ("read", part(0, 80), part(20, 30, "206 broken"), reply(503, "retry-after: 2"), part(30, 40)),
    ("read", reply(416, "content-range: bytes */0"), reply(200, "last-modified: today", body=CONTENT)),
    ("read", reply(301, "x-amz-bucket-region: eu-west-1"), WHOLE, WHOLE, WHOLE),
    ("read", error(403, "SignatureDoesNotMatch")),
    ("list", error(404, "NoSuchBucket")),
    (
        "list",
        error(400, "AuthorizationHeaderMalformed", "<Region>eu-west-1</Region>"),
        page(
            "<CommonPrefixes><Prefix>run/a+b%2F</Prefix></CommonPrefixes><IsTruncated>true</IsTruncated>"
            "<NextContinuationToken>1</NextContinuationToken>"
        ),
        page('<Contents><Key>run/last.pt</Key><Size>80</Size><ETag>"abc"</ETag></Contents>'),
        part(20, 40),
    ),
    (
        "write",
        STARTED,
        *PARTS,
        error(200, "InternalError"),
        xml("CompleteMultipartUploadResult", "<ETag>a</ETag>"),
    ),
    (
        "write",
        STARTED,
        *PARTS,
        error(412, "PreconditionFailed"),
        reply(200, TAG, "x-amz-meta-ckpt-upload: mark"),
    ),
    (
        "write",
        error(400, "RequestTimeout"),
        STARTED,
        xml("ListMultipartUploadsResult", "<Upload><Key>key</Key><UploadId>0</UploadId></Upload>"),
        xml("ListPartsResult", ""),
        reply(204),
    ),
    (
        "hub",
        reply(307, "location: /api/models/org/moved/revision/main"),
        COMMIT,
        reply(
            200,
            'link: <https://hub.invalid/page?cursor=1>; rel="next"',
            body='[{"type": "directory", "path": "a"}]',
        ),
        reply(200, body=FILES),
        reply(302, "location: https://files.invalid:8443/blob?signature=1"),
        part(20, 30, "206 broken"),
        reply(403),
        part(30, 40),
    ),
    ("hub", reply(429, 'ratelimit: "api";r=0;t=55'), reply(404, "x-error-code: RevisionNotFound")),
    ("hub", COMMIT, reply(401, "x-error-code: GatedRepo")),
]
