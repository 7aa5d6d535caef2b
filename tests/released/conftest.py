import functools
import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from helpers import ROOT


@pytest.fixture(scope="session")
def checkout_of(tmp_path_factory, missing):
    """The folder of a commit's files, taken from the git history."""

    @functools.cache
    def at(commit):
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
        if archive.returncode:
            missing(f"the git history back to {commit}")
        folder = tmp_path_factory.mktemp(commit) / "murphy"
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        return folder

    return at


@pytest.fixture(scope="session")
def run_under(checkout_of):
    """Runs one of this folder's scripts with a commit's murphy. The script prints where that is."""

    def run(commit, script, *arguments):
        checkout = checkout_of(commit)
        command = [sys.executable, "-P", Path(__file__).with_name(script), *arguments]
        variables = os.environ | {"PYTHONPATH": str(checkout.parent)}
        ended = subprocess.run(command, env=variables, cwd=checkout, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr[-3000:]
        assert str(checkout / "scripts" / "main.py") in ended.stdout

    return run
