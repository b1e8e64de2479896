"""moto's stand-in for S3, on loopback. Its fixtures keep every client away from AWS and from real keys."""

import importlib.util
import os
import subprocess
import sys
import uuid
from contextlib import contextmanager

import pytest

from tests.servers import free_port, missing, wait_for_port

KEY, SECRET = "dummy-access-key", "dummy-secret-key"


def environment(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), os.devnull),
        "no_proxy": "127.0.0.1",
    }


class Bucket:
    """A new bucket, as a client that is not hinny's sees it."""

    def __init__(self, endpoint):
        import boto3

        self.endpoint, self.name = endpoint, f"bucket-{uuid.uuid4().hex[:8]}"
        self.client = boto3.client(
            "s3", endpoint_url=endpoint, aws_access_key_id=KEY, aws_secret_access_key=SECRET
        )
        self.client.create_bucket(Bucket=self.name)

    def url(self, key=""):
        return f"s3://{self.name}/{key}"

    def put(self, key, body):
        self.client.put_object(Bucket=self.name, Key=key, Body=body)

    def contents(self):
        keys = [each["Key"] for each in self.client.list_objects_v2(Bucket=self.name).get("Contents", [])]
        return {key: self.client.get_object(Bucket=self.name, Key=key)["Body"].read() for key in keys}


@contextmanager
def running_moto(folder):
    if not all(map(importlib.util.find_spec, ("moto", "s3fs"))):
        missing("moto or s3fs")
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    variables = {"PATH": os.environ["PATH"], **environment(endpoint := f"http://127.0.0.1:{port}")}
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(command, env=variables, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            wait_for_port(port)
            yield endpoint
        finally:
            server.kill()


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    with running_moto(tmp_path_factory.mktemp("moto")) as endpoint:
        yield endpoint


@pytest.fixture
def bucket(s3_endpoint, monkeypatch):
    """The environment of this process, and of those that it starts, points at it."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    for name, value in environment(s3_endpoint).items():
        monkeypatch.setenv(name, value)
    return Bucket(s3_endpoint)
