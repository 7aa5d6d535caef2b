"""What sealing covers and costs, what `fail_fast` saves, and HumanEval+ beside `evalplus`.

    python -m venv EVALPLUS && EVALPLUS/bin/pip install evalplus==0.3.1
    python benchmarks/judging.py DATA --evalplus EVALPLUS/bin/python [--parts ...]

DATA is the folder of public data that the tests use. Make EVALPLUS with the runtime's
Python, so that both sides run the answers on one interpreter. Every part starts with empty caches.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import wait
from pathlib import Path
from statistics import median

from contest import fail_fast_speedup

from murphy.common.files import read_journal
from murphy.rewards import Scorer, Task, load_tasks
from murphy.rewards.runtimes import default_python
from murphy.sandbox.cpus import cpu_allowance
from murphy.sandbox.jail import jail_command
from murphy.sandbox.runtime import Runtime

PUBLIC_SETS = {
    "HumanEval": "humaneval/HumanEval.jsonl.gz",
    "MBPP": "mbpp/mbpp.jsonl",
    "KodCode": "kodcode/kodcode_demo.jsonl.gz",
}
BATCH = 100  # tasks that one way scores before the other has its turn
PREPARE_EVALPLUS = """
from evalplus.evaluate import get_groundtruth, get_human_eval_plus, get_human_eval_plus_hash
get_groundtruth(get_human_eval_plus(), get_human_eval_plus_hash(), [])
"""
# Its command waits up to 20 s more for a watchdog thread, which is not counted against it.
RUN_EVALPLUS = """
import os, sys
from evalplus.evaluate import evaluate
evaluate("humaneval", "/job/samples.jsonl", parallel=int(sys.argv[1]))
os._exit(0)
"""
# The least that any evaluator must spend: the references on their inputs, with no checking.
RUN_BARE = """
import json, time
spent = 0
for line in open("/job/tasks.jsonl"):
    task, names = json.loads(line), {}
    exec(task["prompt"] + task["canonical_solution"], names)
    started = time.process_time()
    for arguments in task["base_input"] + task["plus_input"]:
        names[task["entry_point"]](*arguments)
    spent += time.process_time() - started
open("/job/bare", "w").write(str(spent))
"""


def timed(action: Callable[[], object]) -> float:
    """The wall seconds that a call takes."""
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def decide(scorer: Scorer, tasks: list[Task]) -> None:
    """Have the scorer decide each task's judge, which it then keeps on disk."""
    wait([scorer.judging(task) for task in tasks])


def coverage(args: argparse.Namespace) -> None:
    """How many tasks `auto` seals, and whether that changes a reference's verdict."""
    with (
        Scorer(isolation=args.isolation) as auto,
        Scorer(isolation=args.isolation, judge="shared") as shared,
    ):
        for name, path in PUBLIC_SETS.items():
            samples = [(task, task.reference) for task in load_tasks(args.data / path)]
            pairs = list(zip(auto.score_all(samples), shared.score_all(samples), strict=True))
            sealed = sum(ours.judge == "sealed" for ours, _ in pairs)
            changed = sum(ours.passing != plain.passing for ours, plain in pairs)
            print(
                f"{name}: {sealed} of {len(pairs)} sealed ({sealed / len(pairs):.1%}); "
                f"{changed} references change their verdict"
            )


def cost(args: argparse.Namespace) -> None:
    """MBPP's references both ways. The two take turns, since the machine's speed drifts."""
    tasks = load_tasks(args.data / PUBLIC_SETS["MBPP"])

    def score(scorer: Scorer, batch: list[Task]) -> float:
        # With a comment, so that no verdict comes from the run that decided the task.
        return timed(lambda: scorer.score_all((task, f"{task.reference}\n#") for task in batch))

    with (
        Scorer(isolation=args.isolation) as auto,
        Scorer(isolation=args.isolation, judge="shared") as shared,
    ):
        deciding = timed(lambda: decide(auto, tasks))
        shared.score_all((task, "") for task in tasks[:BATCH])  # starts its worker
        batches = [tasks[start : start + BATCH] for start in range(0, len(tasks), BATCH)]
        turns = [(score(auto, batch), score(shared, batch)) for batch in batches]
    sealed_seconds, shared_seconds = map(sum, zip(*turns, strict=True))
    print(
        f"MBPP: sealed {sealed_seconds:.1f} s, shared {shared_seconds:.1f} s, "
        f"ratio {sealed_seconds / shared_seconds:.2f} "
        f"(median of the batches {median(ours / plain for ours, plain in turns):.2f}); "
        f"deciding once took {deciding:.1f} s"
    )


def fail_fast(args: argparse.Namespace) -> None:
    """Wrong answers to a contest problem of 100 cases."""
    with Scorer(isolation=args.isolation) as scorer:
        whole, fast = fail_fast_speedup(scorer)
    print(
        f"fail_fast: {1000 * fast:.0f} ms against {1000 * whole:.0f} ms, ratio {whole / fast:.1f}"
    )


def in_jail(python: str, folder: Path, script: str) -> None:
    """Run a script without a network, with `folder` as /job. `evalplus` has no isolation."""
    jail, descriptors = jail_command(Runtime.inspect(python).visible, [], as_root=False)
    jail[-3:-3] = ["--tmpfs", "/dev/shm", "--bind", str(folder), "/job", "--cap-drop", "ALL"]
    with tempfile.TemporaryFile("w+") as log:
        done = subprocess.run(
            [*jail, python, "-c", script, str(cpu_allowance())],
            env={"HOME": "/job", "HUMANEVAL_OVERRIDE_PATH": "/job/tasks.jsonl"},
            pass_fds=descriptors,
            stdout=log,
            stderr=log,
        )
        log.seek(0)
        if done.returncode:
            raise SystemExit(log.read()[-2000:])


def humaneval_plus(args: argparse.Namespace) -> None:
    """Both whole commands, each stopping at an answer's first failure, as `evalplus` does.

    Each side first does what it caches: we decide the judges, and it computes the expected values.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for target, source in (("tasks", "HumanEvalPlus"), ("samples", "HumanEvalPlus.samples")):
            packed = (args.data / "formats" / f"{source}.jsonl.gz").read_bytes()
            (folder / f"{target}.jsonl").write_bytes(gzip.decompress(packed))
        command = [sys.executable, "-m", "murphy.scripts", "score", folder / "samples.jsonl"]
        command += ["--tasks", folder / "tasks.jsonl", "--out", folder / "out", "--fail-fast"]
        command += ["--no-check", "--isolation", args.isolation]
        with Scorer(isolation=args.isolation) as scorer:
            our_setup = timed(lambda: decide(scorer, load_tasks(folder / "tasks.jsonl")))
        ours = timed(lambda: subprocess.run(command, check=True, capture_output=True))
        their_setup = timed(lambda: in_jail(args.evalplus, folder, PREPARE_EVALPLUS))
        theirs = timed(lambda: in_jail(args.evalplus, folder, RUN_EVALPLUS))
        in_jail(args.evalplus, folder, RUN_BARE)
        bare = float((folder / "bare").read_text()) / cpu_allowance()
        their_rows = json.loads((folder / "samples_eval_results.json").read_text())["eval"]
        our_rows = read_journal(folder / "out" / "results.jsonl")
    differing = []
    for row in our_rows:  # a task's samples come in the same order on both sides
        their_row = their_rows[row["task_id"]].pop(0)
        if (row["status"] == "pass") != (
            their_row["base_status"] == their_row["plus_status"] == "pass"
        ):
            differing.append(f"{row['task_id']} (ours: {row['status']})")
    print(
        f"HumanEval+: ours {ours:.1f} s, evalplus {theirs:.1f} s, ratio {theirs / ours:.2f}; "
        f"the references alone need {bare:.1f} s of every core, "
        f"which caps it at {theirs / bare:.1f}"
    )
    print(f"  once before that: ours {our_setup:.1f} s, evalplus {their_setup:.1f} s")
    print(f"  {len(our_rows) - len(differing)} of {len(our_rows)} verdicts are equal", *differing)


PARTS = {part.__name__: part for part in (coverage, cost, fail_fast, humaneval_plus)}


def main() -> None:
    """Run the chosen parts."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--evalplus", metavar="EXE", help="a Python that has the package")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--isolation", default="auto")
    args = parser.parse_args()
    if "humaneval_plus" in args.parts and not args.evalplus:
        parser.error("the part humaneval_plus needs --evalplus")
    os.environ["MURPHY_PYTHON"] = str(default_python())  # found before the cache moves
    for part in args.parts:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["MURPHY_CACHE"] = cache
            PARTS[part](args)
            sys.stdout.flush()


if __name__ == "__main__":
    main()
