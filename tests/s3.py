"""A real S3 server for the tests: SeaweedFS, on loopback."""

import json
import os
import shutil
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager

import pytest

from egoveil.storage import s3_client

KEY, SECRET = "test-key", "test-secret"
READY_WITHIN_S = 120


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in held]


@contextmanager
def settings(endpoint):
    """For this process and its children. The user's own AWS settings are out of reach meanwhile."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "ENDPOINT_URL": endpoint,
            "ACCESS_KEY_ID": KEY,
            "SECRET_ACCESS_KEY": SECRET,
            "DEFAULT_REGION": "us-east-1",
            "EC2_METADATA_DISABLED": "true",
            "CONFIG_FILE": os.devnull,
            "SHARED_CREDENTIALS_FILE": os.devnull,
        }.items():
            patch.setenv(f"AWS_{name}", value)
        s3_client.new_client.cache_clear()
        try:
            yield
        finally:
            s3_client.new_client.cache_clear()


def command(weed, folder, ports):
    identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    identity["actions"] = ["Admin", "Read", "Write", "List", "Tagging"]
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    services = ("s3", "master", "volume", "filer")
    flags = [f"-{service}.port{kind}" for service in services for kind in ("", ".grpc")]
    return [
        *(weed, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"),
        "-master.peers=none",  # or the first write waits for an election
        *("-master.volumeSizeLimitMB=20000", "-volume.max=100", "-volume.preStopSeconds=0"),
        *(f"{flag}={port}" for flag, port in zip(flags, ports, strict=True)),
    ]


@contextmanager
def seaweed(weed, folder):
    """Run the server, with the bucket `tests`, and point boto3 at it. Gives its address."""
    ports = free_ports(8)
    endpoint = f"http://127.0.0.1:{ports[0]}"
    with (folder / "log").open("w") as log, settings(endpoint):
        # One volume for a new bucket: in its first 15 s the server waits before it adds another.
        env = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        server = subprocess.Popen(
            command(weed, folder, ports), stdout=log, stderr=log, cwd=folder, env=env
        )
        try:
            deadline = time.monotonic() + READY_WITHIN_S
            while not answers(ports[0]):
                assert server.poll() is None, (folder / "log").read_text()
                assert time.monotonic() < deadline, "SeaweedFS did not start"
                time.sleep(0.2)
            s3_client.client().create_bucket(Bucket="tests")
            yield endpoint
        finally:
            server.kill()
            server.wait()


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def find_weed():
    return shutil.which(os.environ.get("EGOVEIL_TEST_WEED", "weed"))


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    """The server's address. boto3 finds it by itself, here and in child processes."""
    if not find_weed():
        pytest.skip("needs SeaweedFS: put weed on the PATH, or set EGOVEIL_TEST_WEED")
    folder = tmp_path_factory.mktemp("seaweed")
    with seaweed(find_weed(), folder) as endpoint:
        yield endpoint
    shutil.rmtree(folder)


@pytest.fixture
def s3_url(s3_endpoint):
    """An empty prefix of the test's own."""
    return f"s3://tests/{uuid.uuid4().hex}"


@pytest.fixture
def versioned_s3_url(s3_endpoint):
    """An empty prefix in a bucket that keeps old versions."""
    client = s3_client.client()
    if "versioned" not in [bucket["Name"] for bucket in client.list_buckets()["Buckets"]]:
        client.create_bucket(Bucket="versioned")
        client.put_bucket_versioning(
            Bucket="versioned", VersioningConfiguration={"Status": "Enabled"}
        )
    return f"s3://versioned/{uuid.uuid4().hex}"


@pytest.fixture(params=["folder", "s3"])
def place(request, tmp_path):
    """An empty address: the test runs once with a folder and once with S3."""
    return request.getfixturevalue("s3_url") if request.param == "s3" else str(tmp_path / "place")
