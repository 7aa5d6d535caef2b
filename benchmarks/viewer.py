"""Times `murphy view` over HTTP on a made-up run of 100,000 nodes.

Run: python benchmarks/viewer.py
"""

import argparse
import json
import math
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import httpx

from murphy.common.files import write_text
from murphy.evaluation.runs import RunFolder
from murphy.rollout.tree import Node, Tree

TREES_PER_STEP = 8
WIDTH = 8
NODES_PER_TREE = WIDTH + WIDTH**2


def write_run(run: RunFolder, steps: int) -> None:
    """Full [8, 8] trees. A node has 600 prompt tokens, 250 of its own and 30 lines of code."""
    rng = random.Random(0)

    def node(name: str) -> Node:
        code = "".join(
            f"    value_{line} = compute({rng.randrange(3)}, data)\n" for line in range(30)
        )
        ids = [rng.randrange(150_000) for _ in range(850)]
        logprobs = [-rng.random() for _ in range(250)]
        return Node(
            id=name,
            prompt_ids=ids[:600],
            completion_ids=ids[600:],
            sampler_logprobs=logprobs,
            response=code,
            code=code,
            reason="error",
            feedback="x" * 300,
        )

    first = [str(number) for number in range(WIDTH)]
    retries = [f"{parent}.{number}" for parent in first for number in range(WIDTH)]
    nodes = [node(name) for name in first + retries]
    lines = "".join(
        json.dumps(Tree(f"task/{n}", 2, nodes).to_json()) + "\n" for n in range(TREES_PER_STEP)
    )
    for step in range(1, steps + 1):
        write_text(run.trees(step), lines.replace('"step": 0', f'"step": {step}'))


def measure(client: httpx.Client, steps: int) -> None:
    """Print the time to the first page, to the whole index, and for requests after that."""
    start = time.perf_counter()
    found = client.get("/api/trees").json()
    print(f"first page of trees: {time.perf_counter() - start:.2f} s")
    while found["pending"]:
        found = client.get("/api/trees").json()
    print(f"all {found['total_nodes']:,} nodes indexed: {time.perf_counter() - start:.1f} s")
    for name, path in [
        ("filtered page", "/api/trees?task=task/3&outcome=error"),
        ("one tree", "/api/trees/{}/3"),
    ]:
        replies = (client.get(path.format(1 + n % steps)).raise_for_status() for n in range(21))
        seconds = median(reply.elapsed.total_seconds() for reply in replies)
        print(f"{name}: median {1000 * seconds:.0f} ms of 21")


def main() -> None:
    """Write the run, serve it in another process, and measure that."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100_000)
    steps = math.ceil(parser.parse_args().nodes / (TREES_PER_STEP * NODES_PER_TREE))
    with tempfile.TemporaryDirectory() as folder:
        run = RunFolder(Path(folder))
        write_run(run, steps)
        size = sum(run.trees(step).stat().st_size for step in run.tree_steps())
        print(f"{steps} steps, {size / 1e6:.0f} MB")
        command = [sys.executable, "-m", "murphy.scripts", "view", folder, "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout is not None
                url = re.findall(r"http://\S+", server.stdout.readline())[0]
                with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                    client.get("/")
                    measure(client, steps)
                status = Path(f"/proc/{server.pid}/status").read_text()
                peak = re.findall(r"VmHWM:\s+(\d+)", status)[0]
                print(f"server's peak memory: {int(peak) * 1024 / 1e6:.0f} MB")
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
