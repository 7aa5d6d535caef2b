import functools
import io
import os
import subprocess
import sys
import tarfile

import pytest
from helpers import ROOT


@pytest.fixture(scope="session")
def python_of(tmp_path_factory, missing):
    """For a commit, a function that runs Python with its murphy and returns the output."""

    @functools.cache
    def at(commit):
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
        if archive.returncode:
            missing(f"the git history back to {commit}")
        folder = tmp_path_factory.mktemp("release")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder / "murphy", filter="data")

        def run(*arguments):
            command = [sys.executable, "-P", *map(str, arguments)]
            variables = os.environ | {"PYTHONPATH": str(folder)}
            return subprocess.check_output(command, env=variables, text=True)

        assert str(folder) in run("-c", "import murphy.rewards as m; print(m.__file__)")
        return run

    return at
