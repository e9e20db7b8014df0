"""Builds the Dockerfile's targets without a daemon or a registry."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[1]


@contextmanager
def built(target, folder, *more):
    """Gives the command `buildah`, whose storage holds the image `target`."""
    if not (shutil.which("buildah") and shutil.which("debootstrap") and os.geteuid() == 0):
        pytest.skip("building an image takes buildah, debootstrap and root")
    storage = folder / "storage"
    buildah = ["buildah", "--storage-driver", "vfs", "--root", storage / "root", "--runroot", storage / "run"]
    options = ["--isolation=chroot", "--pull-never", "--format=docker", "--build-arg=BASE=localhost/base"]
    try:
        make_base(buildah, folder / "base")
        run(*buildah, "bud", *options, *more, f"--target={target}", f"--tag={target}", CHECKOUT)
        yield buildah
    finally:
        shutil.rmtree(storage, ignore_errors=True)  # vfs keeps a whole copy for each layer


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def make_base(buildah, folder):
    """Debian with Python, trusting the certificates that this machine's package clients trust."""
    run("debootstrap", "--variant=minbase", "--include=python3-venv,ca-certificates", "bookworm", folder)
    bundle = "/etc/ssl/certs/ca-certificates.crt"
    shutil.copyfile(os.environ.get("SSL_CERT_FILE", bundle), f"{folder}{bundle}")
    container = run(*buildah, "from", "scratch")
    run(*buildah, "add", container, folder, "/")
    settings = ("PATH=/usr/sbin:/usr/bin:/sbin:/bin", f"SSL_CERT_FILE={bundle}", f"PIP_CERT={bundle}")
    run(*buildah, "config", *(f"--env={setting}" for setting in settings), container)
    run(*buildah, "commit", "--rm", container, "localhost/base")
