import os
from pathlib import Path

import pytest

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", HF_HUB_DISABLE_TELEMETRY="1")


@pytest.fixture(scope="session")
def missing():
    """Call it with the name of an absent part. That is a failure in CI and a skip elsewhere."""

    def report(part):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {part}")

    return report


@pytest.fixture(scope="session")
def shared_data(missing):
    folder = os.environ.get("MURPHY_TEST_DATA")
    return Path(folder) if folder else missing("MURPHY_TEST_DATA, the folder of public data")
