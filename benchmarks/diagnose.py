"""Times `murphy diagnose` on a made-up run of 100,000 nodes, in each format of trees.

Run: python benchmarks/diagnose.py
"""

import argparse
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from murphy.common.files import write_jsonl, write_text
from murphy.evaluation.runs import RunFolder
from murphy.rollout.tree import Node, Tree

TREES_PER_STEP = 8
WIDTH = 8
NODES_PER_STEP = TREES_PER_STEP * (WIDTH + WIDTH**2)
PROMPT_TOKENS, COMPLETION_TOKENS = 600, 250
STEP = "<step>"  # makes every step's code differ, so that no cache helps


def made_up_code(rng: random.Random) -> str:
    """30 lines. A tenth return a constant, and a tenth have a table, which must be parsed."""
    lines = [f"    value_{line} = compute({rng.randrange(100)}, data)" for line in range(25)]
    lines += ["    for item in data:", "        if item == 0:", "            return False"]
    constant, with_table = ["    return 5"], ["    table = {3: 5, 4: 6}", *lines]
    [body] = rng.choices([constant, with_table, lines], weights=[1, 1, 8])
    return "\n".join([f"def f(data):  # {rng.random()} {STEP}", *body, "    return data"])


def made_up_tree(rng: random.Random, number: int) -> Tree:
    """A full [8, 8] tree. Each answer passes one test, and a fifth of the retries are repeats."""
    nodes: dict[str, Node] = {}
    for parent in ["", *map(str, range(WIDTH))]:
        prompt = rng.choices(range(150_000), k=PROMPT_TOKENS)
        for index in range(WIDTH):
            name = f"{parent}.{index}".lstrip(".")
            repeated = bool(parent) and rng.random() < 0.2
            code = nodes[parent].code if repeated else made_up_code(rng)
            nodes[name] = Node(
                id=name,
                prompt_ids=prompt,
                completion_ids=rng.choices(range(150_000), k=COMPLETION_TOKENS),
                sampler_logprobs=[-rng.random() for _ in range(COMPLETION_TOKENS)],
                response=f"```python\n{code}\n```",
                code=code,
                reason="wrong_answer",
                passed=1,
                feedback=f"In the test: assert f({rng.randrange(100)}) == 5\n{'x' * 250}",
                advantage=rng.gauss(0, 1),
                repeated=repeated,
            )
    return Tree(f"task/{number}/{STEP}", 2, list(nodes.values()), prompt="assert f(3) == 5")


def write_run(run: RunFolder, steps: int, released: bool) -> None:
    """As this version stores it, or as format 1 did: plain, and with no mark on repeats."""
    rng = random.Random(0)
    rows = [made_up_tree(rng, n).to_json(packed=not released) for n in range(TREES_PER_STEP)]
    for node in (node for row in rows for node in row["nodes"] if released):
        del node["repeated"]
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    for step in range(1, steps + 1):
        path = run.trees(step).with_suffix("") if released else run.trees(step)
        write_text(path, lines.replace(STEP, str(step)).replace('"step": 0', f'"step": {step}'))
    curves = dict.fromkeys(["loss", "reward", "solve_rate", "entropy", "length", "time/step"], 1.0)
    write_jsonl(run.metrics, ({"step": step, **curves} for step in range(1, steps + 1)))


def measure(run: RunFolder) -> str:
    """The command's time and peak memory, with its start-up."""
    command = [sys.executable, "-P", "-m", "murphy.scripts", "diagnose", run.path, "--json"]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        diagnosis = json.load(process.stdout)
        _, _, usage = os.wait4(process.pid, 0)
    seconds, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    kinds = ", ".join(finding["kind"] for finding in diagnosis["findings"])
    return (
        f"{diagnosis['nodes']:,} nodes in {seconds:.1f} s ({cpu:.1f} s of CPU) "
        f"and {usage.ru_maxrss * 1024 / 1e6:.0f} MB; found {kinds}"
    )


def main() -> None:
    """Write the run in each format, and diagnose it in another process."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100_000)
    steps = math.ceil(parser.parse_args().nodes / NODES_PER_STEP)
    for name, released in [("format 2", False), ("format 1", True)]:
        with tempfile.TemporaryDirectory() as folder:
            run = RunFolder(Path(folder))
            write_run(run, steps, released)
            size = sum(run.trees(step).stat().st_size for step in run.tree_steps())
            print(f"{name}, {size / 1e6:.0f} MB: {measure(run)}")


if __name__ == "__main__":
    main()
