"""Writes made-up evaluations and runs in the product's formats, and opens pages in Chromium."""

import contextlib
import os
import random
import shutil
import threading
from dataclasses import asdict

from murphy.common.files import write_json, write_jsonl
from murphy.evaluation.records import EPISODES, Attempt, Episode, EvalSettings, Manifest
from murphy.evaluation.runs import RunFolder
from murphy.rollout.tree import Node, Tree

# A name that would act in a spreadsheet, a browser, a terminal, Markdown or a path.
VIEWER_TOKEN = "open-sesame"
HOSTILE = (
    '=1+1<script>window.hacked=1</script><img src=x onerror="window.hacked=1">'
    "[/bold]\x1b[31m|$\\x$ ../../up"
)
FAILURES = ("wrong_answer", "wrong_answer", "error", "timeout", "syntax_error")
DOMAINS = ("Computation", "General", "Visualization", "System", "Network")


def write_evaluation(folder, outcomes, *, name=None, protocol=None, text="", **manifest):
    """Write an evaluation folder.

    `outcomes` maps a task to its repeats, such as "001 1": a digit for each attempt, 1 where it
    passed. With `text`, there is a prompt, and attempts have code and feedback that hold it.
    """
    repeats = {task: text.split() for task, text in outcomes.items()}
    longest = max(len(one) for group in repeats.values() for one in group)
    settings = {"iterations": longest, "repeats": len(next(iter(repeats.values())))}
    settings |= protocol or {}
    fields = {
        "model": "org/model",
        "tasks": "made-up",
        "task_digest": "d1",
        "backbone": "org/model",
        **manifest,
    }
    fields |= {"name": name or folder.name, "task_ids": list(outcomes)}
    Manifest(protocol=EvalSettings(**settings), **fields).save(folder)
    episodes = [
        Episode(
            task_id=task,
            repeat=repeat,
            attempts=[_attempt(digit == "1", number + repeat, text) for digit in digits],
            domains=[DOMAINS[number % 5]],
            prompt=text and f"Write add. {text}",
            difficulty="easy" if number % 4 else "hard",
        )
        for number, (task, group) in enumerate(repeats.items())
        for repeat, digits in enumerate(group)
    ]
    write_jsonl(folder / EPISODES, map(asdict, episodes))
    return folder


def _attempt(solved, number, text):
    status, reason = ("pass", "passed") if solved else ("fail", FAILURES[number // 3 % 5])
    passed = 4 if solved else 1
    attempt = Attempt(status, reason, passed, total=4, hidden_solved=solved, completion_tokens=100)
    if text:
        attempt.code = attempt.response = _code(text, right=solved)
        attempt.feedback = "" if solved else text
    return attempt


def _code(comment, *, right):
    return f"def add(a, b):\n    # {comment}\n    return a {'+' if right else '-'} b\n"


def first_solved(solved, tasks=40):
    """Outcomes in which the first so many tasks pass."""
    return {f"t/{number}": str(int(number < solved)) for number in range(tasks)}


def write_run(folder, *, steps=4, widths=(8, 8), seed=0):
    """Write a run's manifest and metrics. A step has two prompts; a tree spends half its budget."""
    run, rng = RunFolder(folder), random.Random(seed)
    config = {
        "num_generations": list(widths),
        "prompts_per_step": 2,
        "train_tasks": "org/tasks",
        "seed": seed,
    }
    write_json(run.manifest, {"format": 1, "config": config, "versions": {}, "finished": True})
    rollouts = 2 * (widths[0] if len(widths) == 1 else (widths[0] + widths[0] * widths[1]) // 2)
    rows = [{"step": 0, "eval/iter_1": 0.1, "eval/iter_2": 0.2}]
    for step in range(1, steps + 1):
        row = {
            "step": step,
            "reward/turn_1": 0.3 + 0.2 * step / steps + rng.gauss(0, 0.03),
            "kl": float("nan"),
            "rollouts/total": step * rollouts,
            "tokens/generated_total": step * rollouts * 300,
            "tokens/trained": rollouts * 200,
        }
        if len(widths) > 1:
            row["repair_rate"] = 0.1 + 0.2 * step / steps + rng.gauss(0, 0.03)
        rows.append(row)
        if step % max(1, steps // 4) == 0:
            rate = 0.2 + 0.1 * step / steps + rng.gauss(0, 0.01)
            rows.append({"step": step, "eval/iter_1": 0.1, "eval/iter_2": rate})
    write_jsonl(run.metrics, rows)
    return run


def write_experiment(folder, *, seeds=3, tasks=60, steps=4):
    """Base, GRPO and MURPHY-MaRS over three iterations and three repeats, with their runs."""
    rng = random.Random(0)
    ease = [rng.random() ** 4 for _ in range(tasks)]
    variants = [("Base", None, 0.5, ())]
    for seed in range(seeds):
        variants += [("GRPO", seed, 0.9, (72,)), ("MURPHY-MaRS", seed, 0.95, (8, 8))]
    for method, seed, skill, widths in variants:
        name = method if seed is None else f"{method}-seed{seed}"
        target = folder / "evaluations" / name
        run = None
        if widths:
            run_seed = seed + len(widths) * 9
            run = write_run(folder / "runs" / name, steps=steps, widths=widths, seed=run_seed)
        outcomes = {
            f"t/{n}": " ".join(_tries(rng, skill * p) for _ in range(3)) for n, p in enumerate(ease)
        }
        write_evaluation(
            target,
            outcomes,
            protocol={"iterations": 3, "temperature": 0.6},
            text="expected 3, got -1",
            method=method,
            train_seed=seed,
            run=os.path.relpath(run.path, target) if run else None,
            licenses={"org/model": "apache-2.0", "org/tasks": "cc-by-nc-4.0"},
        )
    return folder


def _tries(rng, chance):
    """Up to three attempts, until one passes."""
    digits = "".join(str(int(rng.random() < chance)) for _ in range(3))
    return digits[: digits.index("1") + 1] if "1" in digits else digits


def make_tree(task_id, step, *, repaired=True, text="expected 3, got -1"):
    """Two first answers, one of them pruned, and two retries of the other."""
    wrong, right = _code(text, right=False), _code(text, right=True)
    failed = {
        "reason": "wrong_answer",
        "passed": 1,
        "total": 4,
        "reward": 0.25,
        "code": wrong,
        "feedback": text,
    }
    solved = {
        "status": "pass",
        "reason": "passed",
        "passed": 4,
        "total": 4,
        "reward": 1.0,
        "code": right,
    }
    tokens = {
        "prompt_ids": [1, 2, 3],
        "completion_ids": [4, 5],
        "sampler_logprobs": [-0.5, -0.25],
        "response": text,
    }
    nodes = [
        Node("0", **failed, **tokens, credit=1.0 if repaired else 0.25, advantage=0.7071),
        Node(
            "1",
            **tokens,
            reason="syntax_error",
            total=4,
            code="def add(",
            advantage=-0.7071,
            pruned=True,
        ),
        Node("0.0", **(solved if repaired else failed), **tokens, credit=0.875, advantage=0.5),
        Node("0.1", **failed, **tokens, credit=0.25, advantage=-0.5),
    ]
    return Tree(task_id, 2, nodes, step, prompt=f"Write add. {text}")


def write_trees(run, step, trees):
    """Write one step's trees as the trainer does."""
    run.write_trees(step, trees)


def write_tokenizer(folder, words):
    """A tokenizer.json in which each word's id is its place."""
    from tokenizers import Tokenizer, models

    folder.mkdir(exist_ok=True)
    vocabulary = {word: number for number, word in enumerate(words.split())}
    Tokenizer(models.WordLevel(vocabulary)).save(str(folder / "tokenizer.json"))


@contextlib.contextmanager
def serving(*folders):
    """The address of a viewer of these folders, whose token is `VIEWER_TOKEN`."""
    from murphy.common.access import Access
    from murphy.common.listening import listen
    from murphy.reports.viewer.app import HOST, create_server

    paths = [getattr(folder, "path", folder) for folder in folders]
    server = create_server(*paths, access=Access(VIEWER_TOKEN))
    with listen(HOST, 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextlib.contextmanager
def chromium_page(missing):
    """A page, the addresses that it asked for, and its errors."""
    from playwright.sync_api import sync_playwright

    names = ("chromium", "chromium-browser", "google-chrome")
    executable = next(filter(None, map(shutil.which, names)), None)
    if executable is None:
        missing("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable)
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on(
            "console",
            lambda message: errors.append(message.text) if message.type == "error" else None,
        )
        yield page, requests, errors
