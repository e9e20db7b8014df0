"""Real Redis, PostgreSQL and S3 servers on loopback, each with its data in a folder of the test's."""

import importlib.util
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

from benchmarks.servers import postgresql
from clickgate.runtime.children import child, free_port
from tests.serving.rig import eventually

PASSWORD = "p@ss,1=x"
"""With the characters that addresses and Feast's connection string give a meaning to."""
QUOTED_PASSWORD = "p%40ss%2C1%3Dx"


def listening(port, host="127.0.0.1"):
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        return probe.connect_ex((host, port)) == 0


def self_signed(folder):
    """A certificate for 127.0.0.1 that no client trusts unless it is told to, and its key."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate, key


class Redis:
    def __init__(self, folder, *, tls=False, host="127.0.0.1"):
        if not shutil.which("redis-server"):
            pytest.skip("redis-server is not installed")
        self.port, self._folder, self._running = free_port(), folder, ExitStack()
        self.snapshot = folder / "dump.rdb"
        self.address = f"redis://:{QUOTED_PASSWORD}@{f'[{host}]' if ':' in host else host}:{self.port}/1"
        self._host, self._listening = host, {"port": self.port}
        if tls:
            self._require_tls(*self_signed(folder))

    def _require_tls(self, certificate, key):
        self.address = f"{self.address.replace('redis:', 'rediss:')}?ssl_ca_certs={certificate}"
        files = {"tls-cert-file": certificate, "tls-key-file": key}
        self._listening = {"port": 0, "tls-port": self.port, "tls-auth-clients": "no", **files}

    def start(self):
        settings = {"bind": self._host, **self._listening, "requirepass": PASSWORD, "save": "3600 1"}
        command = [
            "redis-server",
            *(word for key, value in settings.items() for word in (f"--{key}", *str(value).split())),
        ]
        self._running.enter_context(child(command, folder=self._folder, stdout=subprocess.DEVNULL))
        eventually(lambda: listening(self.port, self._host))

    def stop(self, *, lose_data=False):
        self._running.close()
        if lose_data:
            self.snapshot.unlink()


@contextmanager
def redis_cluster(folder):
    """The address of one of three nodes."""
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    ports = [free_port() for _ in range(3)]
    with ExitStack() as running:
        for port in ports:
            settings = f"--port {port} --cluster-port {free_port()} --cluster-config-file {port}.conf"
            settings += f" --dbfilename {port}.rdb"
            command = ["redis-server", "--bind", "127.0.0.1", "--cluster-enabled", "yes", *settings.split()]
            running.enter_context(child(command, folder=folder, stdout=subprocess.DEVNULL))
        eventually(lambda: all(map(listening, ports)))
        create = [
            "redis-cli",
            "--cluster",
            "create",
            *(f"127.0.0.1:{port}" for port in ports),
            "--cluster-yes",
        ]
        subprocess.run(create, check=True, capture_output=True)
        states = [["redis-cli", "-p", str(port), "cluster", "info"] for port in ports]
        eventually(lambda: all(b"cluster_state:ok" in subprocess.check_output(state) for state in states))
        yield f"redis://127.0.0.1:{ports[0]}"


def postgres(*databases):
    if not postgresql.programs():
        pytest.skip("PostgreSQL's server is not installed")
    return postgresql.running(*databases)


@contextmanager
def s3(bucket):
    """The environment in which S3 clients reach moto's server, and look nowhere else for credentials."""
    if not all(map(importlib.util.find_spec, ("moto", "flask_cors", "s3fs"))):
        pytest.skip("moto's server, which stands in for S3, is not installed")
    import httpx

    port = free_port()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with child(command, environment=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        eventually(lambda: listening(port))
        httpx.put(f"http://127.0.0.1:{port}/{bucket}", trust_env=False, timeout=120).raise_for_status()
        yield variables
