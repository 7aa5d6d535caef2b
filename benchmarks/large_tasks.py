"""Memory and time of `murphy score` on a task file with large hidden tests.

The file is generated in LiveCodeBench's columns, with its private cases encoded. Half the problems
read standard input and half call a method, and one is far larger than the others. Each has one
right answer, so that every case runs.
"""

import argparse
import base64
import json
import pickle
import random
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path
from typing import Any

import psutil
from measure import tree_memory

STARTER = "class Solution:\n    def total(self, nums: List[int]) -> int:\n        "
ANSWERS = {
    "stdin": "print(sum(map(int, input().split())))",
    "functional": STARTER + "return sum(nums)",
}
NUMBERS_PER_CASE = 200_000  # a usual limit in contests
ENCODED_MB_PER_CASE = 1.2


def make_case(rng: random.Random, kind: str, count: int) -> dict[str, str]:
    """A case that asks for the sum of `count` numbers."""
    numbers = rng.choices(range(10**9), k=count)
    text = " ".join(map(str, numbers)) + "\n" if kind == "stdin" else json.dumps(numbers)
    return {"input": text, "output": str(sum(numbers)), "testtype": kind}


def make_problem(rng: random.Random, kind: str, megabytes: float) -> dict[str, Any]:
    """A row of about this size, without its id."""
    count = max(1, round(megabytes / ENCODED_MB_PER_CASE))
    private = json.dumps([make_case(rng, kind, NUMBERS_PER_CASE) for _ in range(count)])
    return {
        "question_content": "Add the numbers up.",
        "starter_code": STARTER if kind == "functional" else "",
        "public_test_cases": json.dumps([make_case(rng, kind, 3)]),
        "private_test_cases": base64.b64encode(zlib.compress(pickle.dumps(private), 1)).decode(),
        "metadata": json.dumps({"func_name": "total"} if kind == "functional" else {}),
    }


def write_files(folder: Path, megabytes: int, usual: float, largest: float) -> None:
    """Write tasks.jsonl and samples.jsonl. The usual rows differ only in their ids."""
    rng = random.Random(0)
    problems = {kind: make_problem(rng, kind, usual) for kind in ANSWERS}
    with (folder / "tasks.jsonl").open("w") as tasks, (folder / "samples.jsonl").open("w") as out:
        number = 0
        while tasks.tell() < megabytes * 10**6:
            kind = list(ANSWERS)[number % 2]
            problem = make_problem(rng, kind, largest) if number == 5 else problems[kind]
            print(json.dumps({"question_id": number, **problem}), file=tasks)
            print(json.dumps({"question_id": number, "solution": ANSWERS[kind]}), file=out)
            number += 1


def main() -> None:
    """Generate the files, score them, and print the peaks."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1100, help="size of the task file")
    parser.add_argument("--usual", type=float, default=12, help="megabytes of a usual row")
    parser.add_argument("--largest", type=float, default=90, help="megabytes of the largest row")
    parser.add_argument("--workers", default="2")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_files(folder, args.megabytes, args.usual, args.largest)
        command = [sys.executable, "-P", "-m", "murphy.scripts", "score", folder / "samples.jsonl"]
        command += ["--tasks", folder / "tasks.jsonl", "--out", folder / "out"]
        command += ["--workers", args.workers, "--python", sys.executable]
        started, tree_peak, own_peak = time.perf_counter(), 0, 0
        with subprocess.Popen(command) as child:
            while child.poll() is None:
                tree_peak = max(tree_peak, tree_memory(psutil.Process(child.pid)))
                own_peak = max(own_peak, high_water_mark(child.pid))
                time.sleep(0.1)
        size = (folder / "tasks.jsonl").stat().st_size
    print(f"{size / 1e9:.2f} GB of tasks scored in {time.perf_counter() - started:.0f} s")
    print(f"peak resident memory of `murphy score`: {own_peak} MiB")
    print(f"peak with its sandboxes (proportional, sampled every 0.1 s): {tree_peak} MiB")
    raise SystemExit(child.returncode)


def high_water_mark(pid: int) -> int:
    """The most memory that the process has held so far, in MiB, as the kernel counts it."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) >> 10 for line in lines if line.startswith("VmHWM")), 0)


if __name__ == "__main__":
    main()
