"""`murphy doctor`: what works on this machine, and the remedy for what does not."""

import json
import os
import platform
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from ..common.errors import MurphyError
from ..common.flags import parse
from ..common.options import option
from ..rewards.runtimes import default_python
from ..sandbox.cpus import cpu_allowance
from ..sandbox.isolation import choose_isolation
from ..sandbox.job import Limits
from ..sandbox.runtime import Runtime
from .gpu_checks import CHECKS, Finding, run_checks

_BIGCODEBENCH_SAMPLE = {
    "numpy", "pandas", "matplotlib", "sklearn", "scipy", "seaborn", "nltk", "cv2", "tensorflow",
}  # fmt: skip
_TRAINING_STACK = ("torch", "transformers", "trl", "peft", "accelerate")
_DESCRIBE_GPUS = """
import json, murphy.models.devices
print(json.dumps(murphy.models.devices.describe_gpus()))
"""
_ROOM_FOR_LARGER_SHAPE = 20  # GiB, for its weights and gradients in float32
_BUILD = "run `murphy env build bigcodebench`"


@dataclass(kw_only=True)
class Options:
    """Exits with 1 if code cannot be scored safely, or a check of --gpu fails."""

    python: str | None = option(None, "The tests' runtime to examine.")
    gpu: list[str] | None = option(
        None,
        "Also train on random weights, for up to ten minutes: all these checks, or those named.",
        flag={"nargs": "*", "choices": list(CHECKS)},
    )


def main(argv: Sequence[str]) -> int:
    """Print one line for each finding, as soon as it is made."""
    args = parse(Options, "doctor", argv)
    chosen = [] if args.gpu is None else args.gpu or list(CHECKS)
    states = set()
    for findings in (_sandbox(args.python or default_python()), _training(chosen)):
        for state, subject, text in findings:
            print(f"{state:5} {subject:12} {text}", flush=True)
            states.add(state)
    return int("FAIL" in states)


def _sandbox(python: str) -> Iterator[Finding]:
    """Findings about scoring, which needs only the runtime and a way to isolate it."""
    try:
        runtime = Runtime.inspect(python)
    except MurphyError as error:
        yield "FAIL", "runtime", f"{error}. Pass another --python, or {_BUILD}."
        return
    yield _isolation(runtime)
    where = f"Python {runtime.version} at {runtime.python}"
    if lacking := ", ".join(sorted(_BIGCODEBENCH_SAMPLE - runtime.installed)):
        yield "note", "runtime", f"{where} lacks {lacking}. For BigCodeBench, {_BUILD}."
    else:
        yield "ok", "runtime", where


def _isolation(runtime: Runtime) -> Finding:
    try:
        confinement, name = choose_isolation(runtime, "auto", Limits().clamped())
    except MurphyError as error:
        return "FAIL", "isolation", str(error)
    text = f"{name}, on {cpu_allowance()} cores"
    if confinement.level == "namespaces":
        return "ok", "isolation", text
    remedy = "For the stronger level, install bubblewrap and allow user namespaces."
    return "note", "isolation", f"{text}. {remedy}"


def _training(checks: Sequence[str]) -> Iterator[Finding]:
    """Findings about training. Scoring works without it, so a lack fails only with `checks`."""
    state = "FAIL" if checks else "note"
    free_gib, lacking = [], ", ".join(name for name in _TRAINING_STACK if not _version(name))
    if lacking:
        yield state, "packages", f"{lacking} not installed. To train, run `pip install '.[train]'`."
    else:
        packages = (f"{name} {_version(name)}" for name in ("murphy-rl", *_TRAINING_STACK))
        yield "ok", "packages", f"{', '.join(packages)}, on {platform.platform()}"
        found = _describe_gpus()
        free_gib = found["free_gib"]
        yield "ok" if free_gib else state, "GPU", found["text"]
    if version := _version("vllm"):
        yield "ok", "vLLM", version
    else:
        remedy = "With a GPU, run `pip install '.[vllm]'`."
        yield "note", "vLLM", f"not installed, so transformers does the sampling. {remedy}"
    if checks:
        yield from _gpu_checks(checks, free_gib)


def _describe_gpus() -> dict[str, Any]:
    """In a child, because a broken driver can crash the process that asks."""
    command = [sys.executable, "-P", "-c", _DESCRIBE_GPUS]
    child = subprocess.run(command, capture_output=True, text=True)
    if child.returncode:
        cause = child.stderr.strip().rpartition("\n")[2] or f"status {child.returncode}"
        return {"free_gib": [], "text": f"torch failed while looking for one: {cause}"}
    return json.loads(child.stdout.splitlines()[-1])


def _gpu_checks(checks: Sequence[str], free_gib: Sequence[float]) -> Iterator[Finding]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [str(index) for index in range(len(free_gib))]
    is_roomy = min(free_gib[:2], default=0) >= _ROOM_FOR_LARGER_SHAPE
    shape = "Qwen3-1.7B" if is_roomy else "Qwen3-0.6B"
    if free_gib:
        yield "ok", "model", f"random weights in the shape of {shape}"
    yield from run_checks(checks, names[: len(free_gib)], shape)


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
