import inspect
import itertools

import pytest
from helpers import ASSERTS, PYTEST, RIGHT, UNITTEST, task

from murphy.rewards import Task
from murphy.rewards.informative.remembering import remembered
from murphy.rewards.signature import signature_score
from murphy.rollout.reward_functions import signature
from murphy.rollout.tree import Node
from murphy.sandbox.suite import Case, ProgramSuite


@pytest.mark.parametrize("tests", [ASSERTS, PYTEST, UNITTEST])
@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (RIGHT, 1),
        ("def add(a, b):\n    return a * b", 1),
        ("def add(a):\n    return a + 1", 0.5),
        ("def add(a, b, c):\n    return a + b", 0.5),
        ("def Add(a, b):\n    return a + b", 0),
        ("class Sums:\n    def add(a, b):\n        return a + b", 0),
        (f"{RIGHT}\ndef add(a):\n    return a + 1", 0.5),  # the last one is called
        ("add = lambda a, b: a + b", 1),
        ("from operator import mul as add", 1),
        ("def add(a, b):\n    return 4", 0),
        ("def add(a, b):\n    return (a +", 0),
        ("", 0),
    ],
)
def test_an_answer_earns_by_its_name_and_its_parameters(tests, code, expected):
    assert signature_score(task(tests), code) == expected


@pytest.mark.parametrize(
    "parameters", ["", "a", "a, b=1", "a, /, b, c=2", "a, *rest", "*rest", "a, b, *, c=1"]
)
def test_arguments_fit_exactly_when_python_binds_them(parameters):
    code = f"def add({parameters}):\n    return sum(locals().values())"
    python = inspect.signature(eval(f"lambda {parameters}: 0"))
    for count in range(5 if "*, c" not in parameters else 3):
        try:
            python.bind(*range(count))
            expected = 1
        except TypeError:
            expected = 0.5
        call = ", ".join(map(str, range(count)))
        assert signature_score(task(f"assert add({call}) == 1"), code) == expected


def test_named_and_unpacked_arguments_are_not_held_against_an_answer():
    one = task("assert add(1, b=2) == 3\nassert add(*[1, 2]) == 3")
    assert signature_score(one, "def add(a, *, b):\n    return a - b") == 1


def test_a_call_that_is_meant_to_fail_need_not_fit():
    tests = "import pytest\ndef test_a():\n    with pytest.raises(TypeError):\n        add(1)"
    assert signature_score(task(tests), RIGHT) == 1


def test_every_call_must_fit():
    one = task("assert add(1, 2) == 3\nassert add(1, 2, 3) == 6")
    assert signature_score(one, RIGHT) == 0.5


def test_each_of_several_names_counts_alike():
    both = f"{RIGHT}\ndef negate(a):\n    return -a"
    one = task("assert add(1, 2) == 3\nassert negate(1) == -1", entry_point="", solution=both)
    assert signature_score(one, RIGHT) == 0.5


def test_a_program_has_no_signature_and_a_solved_answer_always_earns_it():
    program = Task("p", "Print the input.", ProgramSuite(cases=(Case("a", "1", "1"),)))
    earned = [
        signature(program, Node("0", code="print(input())", status=status))
        for status in ("fail", "pass")
    ]
    assert earned == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mbpp", "humaneval", "bigcodebench"])
def test_real_references_earn_it_all(public_tasks, name):
    tasks = public_tasks(name)
    assert [one.task_id for one in tasks if signature_score(one, one.reference) != 1] == []


def test_a_task_is_read_again_only_once_it_is_forgotten():
    read = []
    name_of = remembered(lambda one: read.append(one.task_id) or one.task_id)
    first, *others = (task(ASSERTS, task_id=str(number)) for number in range(258))
    for one in itertools.chain.from_iterable((first, other) for other in others):
        assert name_of(one) == one.task_id
    name_of(others[0])
    assert (read.count("0"), read.count("1")) == (1, 2)
