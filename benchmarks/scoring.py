"""`murphy score` beside BigCodeBench's evaluator, with equal samples, cores, libraries and limit.

    pip install --no-deps --target OFFICIAL bigcodebench==0.2.5
    python benchmarks/scoring.py SAMPLES --tasks T --official OFFICIAL --out DIR

Neither side runs the references. Ours starts with an empty cache, and its time includes start-up.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from measure import run_measured

from murphy.common.files import read_journal
from murphy.rewards import Scorer, load_tasks
from murphy.rewards.runtimes import default_python
from murphy.rewards.samples import Sample, read_samples
from murphy.sandbox.cpus import cpu_allowance
from murphy.sandbox.jail import jail_command
from murphy.sandbox.runtime import Runtime
from murphy.tasks.loading import take


def ours(args: argparse.Namespace) -> tuple[float, int]:
    """Seconds and peak memory of `murphy score`."""
    (args.out / "progress.jsonl").unlink(missing_ok=True)
    command = [
        sys.executable,
        "-m",
        "murphy.scripts",
        "score",
        args.samples,
        "--tasks",
        args.tasks,
        "--out",
        args.out,
    ]
    command += [
        "--no-check",
        "--python",
        args.python,
        "--workers",
        args.workers,
        "--timeout",
        args.timeout,
    ]
    with tempfile.TemporaryDirectory() as cache:
        return run_measured(
            list(map(str, command)), env={**os.environ, "MURPHY_CACHE": cache}, stdout=sys.stderr
        )


def official(args: argparse.Namespace, samples: list[Sample]) -> tuple[float, int]:
    """It has no isolation of its own, so it runs in a jail without a network."""
    runner, results = (
        Path(__file__).resolve().with_name("official_runner.py"),
        args.out / "official.jsonl",
    )
    results.write_text("")
    visible = [*Runtime.inspect(args.python).visible, str(args.official), str(runner)]
    jail, descriptors = jail_command(visible, [], as_root=False)
    jail[-3:-3] = ["--tmpfs", "/dev/shm", "--bind", str(results), "/results", "--cap-drop", "ALL"]
    variables = {
        "PYTHONPATH": str(args.official),
        "HOME": "/tmp",
        "PATH": f"{Path(args.python).parent}:/usr/bin:/bin",
    }
    rows = [
        {
            "task_id": item.task.task_id,
            "code": item.task.preamble + item.code,
            "test": item.task.suite.code,
        }
        for item in samples
    ]
    with tempfile.TemporaryFile("w+") as given, (args.out / "official.log").open("w") as log:
        json.dump(rows, given)
        given.seek(0)
        command = [
            *jail,
            args.python,
            str(runner),
            str(args.workers),
            str(args.timeout),
            "/results",
        ]
        return run_measured(
            command, stdin=given, stdout=log, stderr=log, env=variables, pass_fds=descriptors
        )


def groups_of_72(args: argparse.Namespace, samples: list[Sample]) -> float:
    """Rollouts a second. A group is one sample 72 times, made distinct to avoid the cache."""
    chosen = {task.task_id for task in take([item.task for item in samples], args.groups)}
    pairs = [
        (item.task, f"{item.code}\n# {n}")
        for item in samples
        if item.task.task_id in chosen
        for n in range(72)
    ]
    started = time.perf_counter()
    with Scorer(args.python, args.workers, args.timeout) as scorer:
        scorer.score_all(pairs)
    return len(pairs) / (time.perf_counter() - started)


def main() -> None:
    """Run both sides, and compare their times and verdicts."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("samples", type=Path)
    parser.add_argument("--tasks", default="bigcodebench")
    parser.add_argument("--official", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--out", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--python", default=default_python())
    parser.add_argument("--workers", type=int, default=cpu_allowance())
    parser.add_argument("--timeout", type=float, default=241)
    parser.add_argument("--groups", type=int, default=20, help="of 72 answers; 0 for none")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    samples = read_samples(args.samples, load_tasks(args.tasks))
    measured = {"official": official(args, samples), "murphy": ours(args)}
    rows = {
        "official": read_journal(args.out / "official.jsonl"),
        "murphy": read_journal(args.out / "results.jsonl"),
    }
    medians = {name: median(row["seconds"] for row in rows[name]) for name in rows}
    for name, (seconds, memory) in measured.items():
        print(
            f"{name:9} median {1000 * medians[name]:.0f} ms, "
            f"whole run {seconds:.0f} s, peak memory {memory} MiB"
        )
    print(
        f"ratios: median {medians['official'] / medians['murphy']:.1f}, "
        f"whole run {measured['official'][0] / measured['murphy'][0]:.2f}"
    )
    pairs = zip(rows["official"], rows["murphy"], strict=True)
    print(
        "differences:",
        [(a["task_id"], a["status"], b["status"]) for a, b in pairs if a["status"] != b["status"]],
    )
    if args.groups:
        print(f"groups of 72: {groups_of_72(args, samples):.1f} rollouts a second")


if __name__ == "__main__":
    main()
