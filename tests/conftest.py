import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from murphy.rewards import Scorer, load_tasks
from murphy.rewards.runtimes import built_python

# Found before the cache moves, and handed on to pytest-xdist's workers.
BIGCODEBENCH_PYTHON = os.environ.setdefault("MURPHY_TEST_PYTHON", str(built_python() or ""))
_cache = tempfile.TemporaryDirectory(prefix="murphy-tests-")
os.environ.update(MURPHY_CACHE=_cache.name, WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", VLLM_NO_USAGE_STATS="1", GLOO_SOCKET_IFNAME="lo")
os.environ.pop("MURPHY_PYTHON", None)
signal.signal(
    signal.SIGINT, signal.default_int_handler
)  # a background job ignores it, and so would its children
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA GPU")  # in CI too


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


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


@pytest.fixture(scope="session")
def public_tasks(missing):
    """A public set by name: from the data folder if there is one, else from the hub."""
    files = {
        "bigcodebench": "bigcodebench/BigCodeBench-v0.1.4.jsonl.gz",
        "humaneval": "humaneval/HumanEval.jsonl.gz",
        "mbpp": "mbpp/mbpp.jsonl",
    }
    loaded = {}

    def load(name):
        folder = os.environ.get("MURPHY_TEST_DATA")
        try:
            return loaded.setdefault(
                name, loaded.get(name) or load_tasks(Path(folder) / files[name] if folder else name)
            )
        except ValueError as error:
            return missing(f"{name} ({error})")

    return load


@pytest.fixture(scope="session")
def mbpp(public_tasks):
    return {task.task_id: task for task in public_tasks("mbpp")}


@pytest.fixture(scope="session")
def bigcodebench_python(missing):
    lacking = "the runtime: murphy env build bigcodebench"
    return Path(BIGCODEBENCH_PYTHON or missing(lacking))


@pytest.fixture
def avx2_kernels(tmp_path_factory, monkeypatch):
    """In bf16, vLLM picks kernels by the CPU, and an AVX2 build lacks those of newer ones."""
    folder = tmp_path_factory.mktemp("avx2")
    (folder / "sitecustomize.py").write_text(
        "from torch import cpu\n"
        "cpu._is_avx512_bf16_supported = cpu._is_amx_tile_supported = lambda: False\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


@pytest.fixture(scope="session")
def scorer():
    with Scorer(sys.executable, timeout=20) as scorer:
        yield scorer


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny random model of the named architecture."""
    from tiny_models import save_tiny_model

    root = tmp_path_factory.mktemp("models")
    return lambda kind="qwen3": (
        root / kind if (root / kind).exists() else save_tiny_model(kind, root / kind)
    )


@pytest.fixture
def train(tiny, tmp_path, scorer):
    """Trains a tiny model into the folder `name`, which it returns."""
    from tiny_models import config

    from murphy.evaluation.runs import RunFolder
    from murphy.train import MurphyTrainer

    def run(name="run", kind="qwen3", callbacks=None, sampler=None, given=None, **options):
        in_code = {"scorer": None if "reward_urls" in options else scorer, **(given or {})}
        args = config(tiny(kind), tmp_path / name, **options)
        MurphyTrainer(args=args, sampler=sampler, callbacks=callbacks, **in_code).train()
        return RunFolder(tmp_path / name)

    return run
