"""Shows what training changed in the first answers of an experiment's kept results.

Run: python benchmarks/first_answers.py benchmarks/results/mbpp
     python benchmarks/first_answers.py benchmarks/results/mbpp --read 50 --seed 1
"""

import argparse
import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from kept_results import restored

from murphy.evaluation.records import MANIFEST, Manifest, read_episodes
from murphy.rewards import Task, load_tasks
from murphy.rewards.code_blocks import try_parse
from murphy.rewards.informative.lookups import is_constant_answer
from murphy.rewards.signature import signature_score
from murphy.train.experiments.job import BASE

KINDS = ("right", "no parse", "constant", "wrong name", "wrong arguments", "other")


@dataclass(frozen=True)
class Answer:
    """The first answer of one episode."""

    method: str
    seed: int
    task_id: str
    repeat: int
    code: str
    tokens: int
    kind: str

    @property
    def draw(self) -> tuple[int, str, int]:
        """Answers with the same draw were sampled with the same random numbers."""
        return self.seed, self.task_id, self.repeat


def kind_of(task: Task, code: str, *, solved: bool) -> str:
    """The first of `KINDS` that fits."""
    if solved:
        return "right"
    if try_parse(code) is None:
        return "no parse"
    if is_constant_answer(code):
        return "constant"
    score = signature_score(task, code)
    return "other" if score == 1 else "wrong arguments" if score else "wrong name"


def first_answers(folder: Path, tasks: Mapping[str, Task]) -> list[Answer]:
    """Those of every evaluation but the blind controls, which begin with the same answers."""
    answers = []
    for path in sorted(folder.glob(f"evaluations/*/{MANIFEST}")):
        manifest = Manifest.load(path.parent)
        if manifest.protocol.retry_view == "blind":
            continue
        for episode in read_episodes(path.parent):
            task, first = tasks[episode.task_id], episode.attempts[0]
            code = restored(first.code, task)
            kind = kind_of(task, code, solved=first.solved)
            place = manifest.method or manifest.name, manifest.seed, task.task_id, episode.repeat
            answers.append(Answer(*place, code, first.completion_tokens, kind))
    return answers


def with_base(answers: Sequence[Answer]) -> list[tuple[Answer, Answer]]:
    """Base's answer and a trained model's, for each draw that both have."""
    base = {one.draw: one for one in answers if one.method == BASE}
    return [(base[one.draw], one) for one in answers if one.method != BASE and one.draw in base]


def turned_right(answers: Sequence[Answer], count: int) -> list[tuple[Answer, Answer]]:
    """So many of the pairs in which only the trained model is right, the same ones every time."""
    turned = [pair for pair in with_base(answers) if pair[0].kind != pair[1].kind == "right"]
    return random.Random(0).sample(turned, min(count, len(turned)))


def kinds_table(answers: Sequence[Answer]) -> str:
    """For each method, the share of each kind in percent, and the mean length."""
    by_method: dict[str, list[Answer]] = defaultdict(list)
    for answer in answers:
        by_method[answer.method].append(answer)
    rows = []
    for method, own in by_method.items():
        shares = (f"{100 * fmean(one.kind == kind for one in own):.1f}" for kind in KINDS)
        rows.append([method, *shares, f"{fmean(one.tokens for one in own):.0f}"])
    return _markdown(["Method", *(kind.capitalize() for kind in KINDS), "Tokens"], rows)


def turns_table(answers: Sequence[Answer]) -> str:
    """For each kind of wrong answer, how many turned right, and how many right ones turned so."""
    pairs = with_base(answers)
    turns = Counter((before.kind, after.kind) for before, after in pairs)
    rows = []
    for kind in KINDS[1:]:
        gained, lost = turns[kind, "right"], turns["right", kind]
        points = 100 * (gained - lost) / max(len(pairs), 1)
        rows.append([kind.capitalize(), str(gained), str(lost), f"{points:+.2f}"])
    return _markdown(["The wrong answer", "Turned right", "Was right", "Points"], rows)


def _markdown(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def main() -> None:
    """Print the tables, or the answers to read."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tasks", default="mbpp:test", help="those that were evaluated")
    parser.add_argument("--read", type=int, metavar="N", help="print N that turned right")
    parser.add_argument("--seed", type=int, help="use this seed's answers alone")
    args = parser.parse_args()
    tasks = {task.task_id: task for task in load_tasks(args.tasks)}
    answers = [one for one in first_answers(args.folder, tasks) if args.seed in (None, one.seed)]
    if not args.read:
        print(kinds_table(answers), turns_table(answers), sep="\n\n")
        return
    for before, after in turned_right(answers, args.read):
        print(f"## {after.method}, seed {after.seed}, task {after.task_id}, repeat {after.repeat}")
        print(tasks[after.task_id].prompt)
        print(f"# {BASE}: {before.kind}\n{before.code}\n# Trained:\n{after.code}\n")


if __name__ == "__main__":
    main()
