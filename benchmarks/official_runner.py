"""BigCodeBench's own evaluator over the samples on standard input. It is run inside a jail."""

import json
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import bigcodebench.eval as official


def check(sample: dict) -> dict:
    """One sample's verdict, with the evaluator's default limits."""
    started = time.perf_counter()
    status, details = official.untrusted_check(
        sample["code"], sample["test"], "task_func", 30 * 1024, 30 * 1024, 10, 1, 1
    )
    return {
        "task_id": sample["task_id"],
        "status": status,
        "seconds": time.perf_counter() - started,
        "details": details,
    }


if __name__ == "__main__":
    workers, official.TIMEOUT_LIMIT = int(sys.argv[1]), float(sys.argv[2]) - 1  # it adds a second
    samples = json.load(sys.stdin)
    with ProcessPoolExecutor(workers) as pool, open(sys.argv[3], "w") as out:
        for row in pool.map(check, samples):
            print(json.dumps(row), file=out, flush=True)
