"""`murphy doctor`: what works on this machine, and the remedy for what does not."""

import argparse
import subprocess
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata

from ..common.errors import MurphyError
from ..rewards.environments import default_python
from ..sandbox.cpus import cpu_allowance
from ..sandbox.environment import Environment
from ..sandbox.isolation import choose_isolation
from ..sandbox.job import Limits
from .options import option

_Finding = tuple[str, str, str]  # state, subject, text
_BIGCODEBENCH_SAMPLE = {
    "numpy", "pandas", "matplotlib", "sklearn", "scipy", "seaborn", "nltk", "cv2", "tensorflow",
}  # fmt: skip
_TRAINING_STACK = ("torch", "transformers", "trl", "peft", "accelerate")
_LIST_GPUS = """
import torch
print(", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count()))))
"""
_BUILD = "run `murphy env build bigcodebench`"


def main(argv: Sequence[str]) -> int:
    """Print one line for each finding, as soon as it is made."""
    parser = argparse.ArgumentParser(
        prog="murphy doctor", description="Exits with 1 if code cannot be scored safely."
    )
    option(parser, "--python", metavar="EXE", help="the task environment to examine")
    args = parser.parse_args(argv)
    states = set()
    for findings in (_sandbox(args.python or default_python()), _training()):
        for state, subject, text in findings:
            print(f"{state:5} {subject:12} {text}", flush=True)
            states.add(state)
    return int("FAIL" in states)


def _sandbox(python: str) -> Iterator[_Finding]:
    """Findings about scoring, which needs only the task environment and a way to isolate it."""
    try:
        environment = Environment.inspect(python)
    except MurphyError as error:
        yield "FAIL", "environment", f"{error}. Pass another --python, or {_BUILD}."
        return
    yield _isolation(environment)
    where = f"Python {environment.version} at {environment.python}"
    if lacking := ", ".join(sorted(_BIGCODEBENCH_SAMPLE - environment.installed)):
        yield "note", "environment", f"{where} lacks {lacking}. For BigCodeBench, {_BUILD}."
    else:
        yield "ok", "environment", where


def _isolation(environment: Environment) -> _Finding:
    try:
        confinement, name = choose_isolation(environment, "auto", Limits().clamped())
    except MurphyError as error:
        return "FAIL", "isolation", str(error)
    text = f"{name}, on {cpu_allowance()} cores"
    if confinement.level == "namespaces":
        return "ok", "isolation", text
    remedy = "For the stronger level, install bubblewrap and allow user namespaces."
    return "note", "isolation", f"{text}. {remedy}"


def _training() -> Iterator[_Finding]:
    """Findings about training. None is a failure, because scoring works without it."""
    if lacking := ", ".join(name for name in _TRAINING_STACK if not _version(name)):
        yield (
            "note",
            "training",
            f"{lacking} not installed. To train, run `pip install '.[train]'`.",
        )
    # In a child, because a broken driver can crash the process that asks.
    listing = subprocess.run(
        [sys.executable, "-P", "-c", _LIST_GPUS], capture_output=True, text=True
    )
    if gpus := listing.stdout.strip():
        yield "ok", "GPU", gpus
    else:
        remedy = "With a GPU, check `nvidia-smi` and install a CUDA build of torch."
        yield "note", "GPU", f"torch sees none, so training uses the CPU. {remedy}"
    if version := _version("vllm"):
        yield "ok", "vLLM", version
    else:
        remedy = "With a GPU, run `pip install '.[vllm]'`."
        yield "note", "vLLM", f"not installed, so transformers does the sampling. {remedy}"


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
