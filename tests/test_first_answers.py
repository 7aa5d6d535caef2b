from dataclasses import asdict

import pytest
from first_answers import first_answers, kind_of, kinds_table, turned_right, turns_table

from murphy.common.files import write_jsonl
from murphy.evaluation.records import EPISODES, Attempt, Episode, EvalSettings, Manifest

pytestmark = pytest.mark.slow

# For MBPP's task 17, whose tests call square_perimeter(side).
CODE = {
    "right": "def square_perimeter(a):\n    return 4 * a",
    "no parse": "def square_perimeter(a):\n    return (4 *",
    "constant": "def square_perimeter(a):\n    return 40",
    "wrong name": "def perimeter(a):\n    return 4 * a",
    "wrong arguments": "def square_perimeter(a, b):\n    return 2 * (a + b)",
    "other": "def square_perimeter(a):\n    return a * a",
}


@pytest.mark.parametrize("kind", CODE)
def test_an_answer_is_told_by_its_first_fault(mbpp, kind):
    assert kind_of(mbpp["17"], CODE[kind], solved=kind == "right") == kind


def write(folder, method, seed, kinds, view="feedback"):
    path = folder / "evaluations" / f"{method}-{view}-{seed}"
    protocol = EvalSettings(iterations=2, repeats=len(kinds), temperature=1, retry_view=view)
    fields = {"model": "m", "tasks": "mbpp", "task_digest": "d", "task_ids": ["17"]}
    Manifest(name=path.name, method=method, seed=seed, protocol=protocol, **fields).save(path)
    episodes = []
    for repeat, kind in enumerate(kinds):
        outcome = ("pass", "passed", 3) if kind == "right" else ("fail", "error", 0)
        first = Attempt(*outcome, total=3, code=CODE[kind], completion_tokens=10 * seed)
        episodes.append(Episode("17", repeat, [first]))
    write_jsonl(path / EPISODES, map(asdict, episodes))


def test_a_trained_answer_meets_bases_of_the_same_seed_and_repeat(mbpp, tmp_path):
    write(tmp_path, "Base", 1, ["wrong name", "right"])
    write(tmp_path, "Base", 2, ["right", "wrong name"])
    write(tmp_path, "M", 1, ["right", "other"])
    write(tmp_path, "M", 2, ["right", "right"])
    write(tmp_path, "M", 3, ["right", "constant"])
    write(tmp_path, "M", 1, ["right", "right"], view="blind")
    answers = first_answers(tmp_path, mbpp)
    assert kinds_table(answers).splitlines()[2:] == [
        "| Base | 50.0 | 0.0 | 0.0 | 50.0 | 0.0 | 0.0 | 15 |",
        "| M | 66.7 | 0.0 | 16.7 | 0.0 | 0.0 | 16.7 | 20 |",
    ]
    assert turns_table(answers).splitlines()[-3:] == [
        "| Wrong name | 2 | 0 | +50.00 |",
        "| Wrong arguments | 0 | 0 | +0.00 |",
        "| Other | 0 | 1 | -25.00 |",
    ]
    assert {after.draw for _, after in turned_right(answers, 50)} == {(1, "17", 0), (2, "17", 1)}
