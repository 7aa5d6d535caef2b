"""Keeps an experiment's answers, outcomes and curves without its tasks' text, and checks them.

Run: python benchmarks/kept_results.py keep runs/mbpp/smollm2-135m benchmarks/results/mbpp
     python benchmarks/kept_results.py check benchmarks/results/mbpp
     python benchmarks/kept_results.py curve benchmarks/results/mbpp docs/mbpp.svg
"""

import argparse
import json
import lzma
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from urllib.request import urlopen

from murphy.common.files import write_json
from murphy.evaluation.records import EPISODES, MANIFEST, Episode, Manifest, read_episodes
from murphy.evaluation.runs import RUN_FORMAT, RunFolder
from murphy.evaluation.summary import SUMMARY
from murphy.reports.charts import draw_charts
from murphy.reports.comparison import compare
from murphy.reports.sources import load_results
from murphy.rewards import Scorer, Task, load_tasks
from murphy.rewards.judging import Judging

# The rest of run.json is about the machine, and about its checks of the tasks.
_RUN_KEYS = ("finished", "step", "config", "versions", "rollouts_per_prompt", "templates")
_SHORTEST_QUOTE = 20  # characters; a shorter line, such as an import, is nobody's own text


def marks_of(task: Task) -> dict[str, str]:
    """What stands for each line of the task's prompt and tests, where an answer quotes it."""
    lines = [line.strip() for line in f"{task.prompt}\n{task.suite.code}".splitlines()]
    own = dict.fromkeys(line.rstrip(".") for line in lines if len(line) >= _SHORTEST_QUOTE)
    marks = {line: f"\u27e6line {number}\u27e7" for number, line in enumerate(own, 1)}
    return dict(sorted(marks.items(), key=lambda item: -len(item[0])))  # one may hold another


def masked(code: str, task: Task) -> str:
    """The code with marks in place of what it quotes from the task."""
    for line, mark in marks_of(task).items():
        code = code.replace(line, mark)
    return code


def restored(code: str, task: Task) -> str:
    """The code as the model wrote it."""
    for line, mark in marks_of(task).items():
        code = code.replace(mark, line)
    return code


def keep(source: Path, target: Path, tasks: Mapping[str, Task]) -> None:
    """Copy the finished evaluations in a backbone's folder, and the runs that they come from."""
    for summary in sorted(source.glob(f"evaluations/*/{SUMMARY}")):
        folder, kept = summary.parent, target / "evaluations" / summary.parent.name
        manifest = Manifest.load(folder)
        manifest.save(kept)
        episodes = sorted(read_episodes(folder), key=lambda one: (one.task_id, one.repeat))
        rows = (asdict(_without_text(one, tasks[one.task_id])) for one in episodes)
        _write_packed(kept / EPISODES, rows)
        if manifest.run:
            _keep_run(RunFolder(folder / manifest.run), RunFolder(kept / manifest.run))


def _without_text(episode: Episode, task: Task) -> Episode:
    """Of a reply, the code that was scored stays. Around it, a model often repeats the test."""
    attempts = [
        replace(attempt, code=masked(attempt.code, task), response="", feedback="", reflection="")
        for attempt in episode.attempts
    ]
    return replace(episode, attempts=attempts, prompt="")


def _keep_run(run: RunFolder, kept: RunFolder) -> None:
    manifest = run.read_manifest()
    for name, value in manifest["config"].items():
        if isinstance(value, str) and Path(value).is_absolute():
            manifest["config"][name] = Path(value).name
    write_json(kept.manifest, {"format": RUN_FORMAT} | {key: manifest[key] for key in _RUN_KEYS})
    _write_packed(kept.metrics, run.read_metrics())


def _write_packed(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    with lzma.open(f"{path}.xz", "wt", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def changed_outcomes(
    manifest: Manifest, episodes: Sequence[Episode], tasks: Mapping[str, Task], scorer: Scorer
) -> Iterator[str]:
    """Score the kept answers again, and describe each whose outcome is not the kept one."""
    pending = []
    for episode in episodes:
        task = tasks[episode.task_id]
        scorer.pin(task, Judging.from_json(manifest.judgings[task.task_id]))
        for number, attempt in enumerate(episode.attempts, 1):
            code = restored(attempt.code, task)
            future = scorer.submit(task, code, timeout=manifest.protocol.timeout)
            pending.append((episode, number, attempt, future))
    for episode, number, attempt, future in pending:
        task, verdict = tasks[episode.task_id], future.result()
        hidden_solved = set(task.suite.names) <= {*task.visible, *verdict.passing}
        before, now = (attempt.solved, attempt.hidden_solved), (verdict.solved, hidden_solved)
        if before != now:
            where = f"{manifest.name}, task {task.task_id}, repeat {episode.repeat}, Iter-{number}"
            yield f"{where}: (all tests, hidden tests) was {before}, and is {now}"


def check(folder: Path, tasks: Mapping[str, Task]) -> bool:
    """Print the answers whose outcomes have changed, and say whether there were none."""
    answers = changed = 0
    with Scorer() as scorer:
        for path in sorted(folder.glob(f"evaluations/*/{MANIFEST}")):
            episodes = read_episodes(path.parent)
            answers += sum(len(episode.attempts) for episode in episodes)
            for change in changed_outcomes(Manifest.load(path.parent), episodes, tasks, scorer):
                print(change)
                changed += 1
    print(f"{answers - changed} of {answers} answers have their kept outcomes")
    return answers > 0 and not changed


def curve(folder: Path) -> bytes:
    """The report's chart of pass@1 by iteration, as SVG."""
    comparison = compare(load_results([folder]), allow_differences=True)
    with urlopen(draw_charts(comparison)["iterations"].uri) as image:
        return image.read()


def main() -> None:
    """Run one of the commands."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", default="mbpp:test", help="those that were evaluated")
    commands = parser.add_subparsers(dest="command", required=True)
    keeping = commands.add_parser("keep")
    keeping.add_argument("source", type=Path, help="a backbone's folder in an experiment")
    keeping.add_argument("folder", type=Path)
    commands.add_parser("check").add_argument("folder", type=Path)
    drawing = commands.add_parser("curve")
    drawing.add_argument("folder", type=Path)
    drawing.add_argument("image", type=Path)
    args = parser.parse_args()
    if args.command == "curve":
        args.image.write_bytes(curve(args.folder))
        return
    tasks = {task.task_id: task for task in load_tasks(args.tasks)}
    if args.command == "keep":
        keep(args.source, args.folder, tasks)
    elif not check(args.folder, tasks):
        sys.exit(1)


if __name__ == "__main__":
    main()
