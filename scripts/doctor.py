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
    "numpy",
    "pandas",
    "matplotlib",
    "sklearn",
    "scipy",
    "seaborn",
    "nltk",
    "cv2",
    "tensorflow",
}
_LIST_GPUS = "import torch; print(', '.join(map(torch.cuda.get_device_name, range(torch.cuda.device_count()))))"


def main(argv: Sequence[str]) -> int:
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
    try:
        environment = Environment.inspect(python)
    except MurphyError as error:
        yield (
            "FAIL",
            "environment",
            f"{error}. Pass another --python, or run `murphy env build bigcodebench`.",
        )
        return
    try:
        confinement, name = choose_isolation(environment, "auto", Limits().clamped())
        weaker = confinement.level != "namespaces"
        remedy = (
            ". For the stronger level, install bubblewrap and allow user namespaces."
            if weaker
            else ""
        )
        yield "note" if weaker else "ok", "isolation", f"{name}, on {cpu_allowance()} cores{remedy}"
    except MurphyError as error:
        yield "FAIL", "isolation", str(error)
    where = f"Python {environment.version} at {environment.python}"
    if lacking := sorted(_BIGCODEBENCH_SAMPLE - environment.installed):
        yield (
            "note",
            "environment",
            f"{where} lacks {', '.join(lacking)}. For BigCodeBench, run `murphy env build bigcodebench`.",
        )
    else:
        yield "ok", "environment", where


def _training() -> Iterator[_Finding]:
    if lacking := [
        name
        for name in ("torch", "transformers", "trl", "peft", "accelerate")
        if not _version(name)
    ]:
        yield (
            "note",
            "training",
            f"{', '.join(lacking)} not installed. To train, run `pip install '.[train]'`.",
        )
    gpus = subprocess.run(
        [sys.executable, "-P", "-c", _LIST_GPUS], capture_output=True, text=True
    ).stdout.strip()
    if gpus:
        yield "ok", "GPU", gpus
    else:
        yield (
            "note",
            "GPU",
            "torch sees none, so training uses the CPU. With a GPU, "
            "check `nvidia-smi` and install a CUDA build of torch.",
        )
    if version := _version("vllm"):
        yield "ok", "vLLM", version
    else:
        yield (
            "note",
            "vLLM",
            "not installed, so transformers does the sampling. With a GPU, run `pip install '.[vllm]'`.",
        )


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
