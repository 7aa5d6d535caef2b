"""Runs the checks of `murphy doctor --gpu`, each in processes of its own and all within a time.

So a crash or a hang costs one check, and this process never touches CUDA.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from ..common.files import read_journal

Finding = tuple[str, str, str]  # state, subject, text

TOTAL_SECONDS = 560.0
HANG_SECONDS = 300.0  # one check that takes longer has failed
_LOG_LINES = 25
_FSDP2 = Path(__file__).resolve().parents[1] / "configs" / "accelerate" / "fsdp2.yaml"
_ACCELERATE = ("accelerate.commands.launch", "--quiet", f"--config_file={_FSDP2}")
_ACCELERATE += ("--num_processes=2", "--main_process_port=0", "--module")
_OFFLINE = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"}


@dataclass(frozen=True)
class Check:
    """What one of the checks in `murphy.train.checkup` needs, and what starts it."""

    gpus: int = 1
    needs_vllm: bool = False
    launcher: tuple[str, ...] = ()  # a module that starts a rank on each GPU, and its arguments


CHECKS = {
    "gradients": Check(),
    "training": Check(),
    "resume": Check(),
    "sync": Check(needs_vllm=True),
    "fsdp2": Check(gpus=2, launcher=_ACCELERATE),
    "server": Check(gpus=2, needs_vllm=True),
}


def run_checks(names: Collection[str], devices: Sequence[str], shape: str) -> Iterator[Finding]:
    """`devices` are as CUDA_VISIBLE_DEVICES names them. `shape` names that of the model."""
    deadline = time.monotonic() + TOTAL_SECONDS
    with tempfile.TemporaryDirectory(prefix="murphy-doctor-") as folder:
        for name in (name for name in CHECKS if name in names):
            if lacking := _lacking(CHECKS[name], len(devices)):
                yield "skip", name, f"not run: needs {lacking}"
            else:
                seconds = min(deadline - time.monotonic(), HANG_SECONDS)
                yield from _run(name, Path(folder), devices, shape, seconds)


def _lacking(check: Check, gpus: int) -> str:
    lacking = ["a second GPU" if gpus else "a GPU"] if gpus < check.gpus else []
    if check.needs_vllm and find_spec("vllm") is None:
        lacking.append("vLLM")
    return " and ".join(lacking)


def _run(
    name: str, folder: Path, devices: Sequence[str], shape: str, seconds: float
) -> Iterator[Finding]:
    check, work = CHECKS[name], folder / "work"
    work.mkdir()
    command = [sys.executable, "-P", "-m", *check.launcher, "murphy.train.checkup"]
    command += [name, str(folder), shape, *devices[1:2]]
    visible = ",".join(devices[: check.gpus if check.launcher else 1])
    status = _call(command, _OFFLINE | {"CUDA_VISIBLE_DEVICES": visible}, work / "log", seconds)
    for row in read_journal(work / "findings.jsonl"):
        yield row["state"], row["subject"], row["text"]
    if status is None and seconds < HANG_SECONDS:
        yield "skip", name, f"not run: out of time. Run `murphy doctor --gpu {name}`."
    elif status != 0:
        yield "FAIL", name, f"{_cause(status)}. {_end_of(work / 'log')}"
    shutil.rmtree(work)


def _call(command: list[str], variables: dict[str, str], log: Path, seconds: float) -> int | None:
    """The exit status; None if time ran out. All that it has started ends with it."""
    with log.open("wb") as output:
        child = subprocess.Popen(
            command,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        return child.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def _cause(status: int | None) -> str:
    if status is None:
        return f"it did not finish in {HANG_SECONDS:.0f} s"
    if status < 0:
        return f"it was ended by {signal.Signals(-status).name}"
    return f"it ended with status {status}"


def _end_of(log: Path) -> str:
    """Its last lines, and where a copy of the whole is kept."""
    text = log.read_text(errors="replace")
    with tempfile.NamedTemporaryFile("w", prefix="murphy-", suffix=".log", delete=False) as kept:
        kept.write(text)
    last_lines = "\n".join(text.splitlines()[-_LOG_LINES:])
    return f"Its output, in {kept.name}, ends with:\n{textwrap.indent(last_lines, '    ')}"
