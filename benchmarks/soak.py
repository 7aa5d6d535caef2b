"""Many runs through two reward servers, some hostile, while workers and one server are killed.

    python benchmarks/soak.py [--runs 20000] [--isolation LEVEL]

Exits with 1 if a verdict is lost or wrong, or a process or file is left behind.
"""

import argparse
import contextlib
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import deque

import psutil
from measure import tree_memory

from murphy.rewards import RemoteScorer, load_tasks
from murphy.sandbox.guest import kernel

# Code to put after a right answer, the reason that the verdict must give, and how often.
KINDS = [
    ("", "passed", 600),
    ("def task_func(*args): return 'wrong'", "wrong_answer", 250),
    ("def task_func(*args): raise KeyError", "error", 80),
    ("def broken(:", "syntax_error", 30),
    ("import os; os._exit(0)", "exited", 12),
    ("import ctypes; ctypes.string_at(0)", "exited", 12),
    ("import subprocess; subprocess.Popen(['sleep', '999'], start_new_session=True)", "passed", 8),
    ("while True: pass", "timeout", 2),
    ("hog = []\nwhile True: hog.append(b'x' * 10**7)", "memory", 3),
    ("import os\nwhile True:\n    try: os.fork()\n    except OSError: pass", "processes", 3),
]


def start_server(folder: str, isolation: str) -> tuple[subprocess.Popen[str], str]:
    """A reward server with tight limits, and its URL."""
    command = [
        sys.executable,
        "-m",
        "murphy.scripts",
        "serve",
        "--port",
        "0",
        "--python",
        sys.executable,
    ]
    command += ["--isolation", isolation, "--memory-mb", "128", "--processes", "32"]
    server = subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env={**os.environ, "TMPDIR": folder}
    )
    return server, re.findall(r"http://\S+", server.stdout.readline())[0]


def kill_a_worker(server: subprocess.Popen[str], rng: random.Random) -> int:
    """Kill one of this server's workers. Returns how many were killed."""
    with contextlib.suppress(psutil.Error, IndexError):
        worker = rng.choice(psutil.Process(server.pid).children())
        (worker.children()[0] if worker.name() == "bwrap" else worker).kill()
        return 1
    return 0


def main() -> int:
    """Run the soak, and return the exit code."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--runs", type=int, default=20_000)
    parser.add_argument("--isolation", default="auto")
    args = parser.parse_args()
    # So that whatever is left behind shows as our child.
    kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
    rng, tasks, me = random.Random(0), load_tasks("starter"), psutil.Process()
    wrong, kills, done, started = [], 0, 0, time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        (doomed, first), (survivor, second) = (
            start_server(folder, args.isolation) for _ in range(2)
        )
        with RemoteScorer([first, second], concurrency=8) as scorer:
            pending = deque()
            for number in range(args.runs):
                task = rng.choice(tasks)
                extra, reason, _ = rng.choices(KINDS, [weight for *_, weight in KINDS])[0]
                timeout = 0.5 if reason == "timeout" else 20
                pending.append(
                    (
                        scorer.submit(
                            task, f"{task.reference}\n{extra}\n# {number}", timeout=timeout
                        ),
                        reason,
                    )
                )
                while pending and (len(pending) > 200 or number == args.runs - 1):
                    future, expected = pending.popleft()
                    done += 1
                    wrong += [(expected, future.result())] * (future.result().reason != expected)
                if number % 500 == 499:
                    kills += kill_a_worker(rng.choice([doomed, survivor]), rng)
                if number == args.runs // 2:
                    doomed.kill()
                if number % (args.runs // 10) == 300:
                    own = [
                        psutil.Process(pid).memory_info().rss >> 20
                        for pid in (survivor.pid, me.pid)
                    ]
                    print(
                        f"{number} runs: server {own[0]} MiB "
                        f"({tree_memory(psutil.Process(survivor.pid))} "
                        f"with workers), client {own[1]} MiB",
                        flush=True,
                    )
        survivor.terminate()
        left, files = (
            psutil.wait_procs(me.children(recursive=True), timeout=30)[1],
            os.listdir(folder),
        )
    print(
        f"{done} verdicts in {time.perf_counter() - started:.0f} s, "
        f"{len(wrong)} wrong {wrong[:3]}; "
        f"killed {kills} workers and 1 server"
    )
    print(f"left behind: {len(left)} processes, {len(files)} files")
    return int(bool(wrong or left or files or done != args.runs))


if __name__ == "__main__":
    sys.exit(main())
