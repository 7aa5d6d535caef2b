"""A prompt that is given as messages keeps its turns."""

import json
from dataclasses import replace

import pytest

from murphy.common.records import make_record
from murphy.rollout.prompts import Templates, Turn
from murphy.tasks.formats import read_task

CASES = {"inputs": ["1"], "outputs": ["1"]}
ROWS = {
    "verl": lambda messages: {"prompt": messages, "reward_model": {"ground_truth": CASES}},
    "own": lambda messages: {"prompt": json.dumps(messages), "test": "assert f(1) == 1"},
    "nemo": lambda messages: {
        "responses_create_params": {"instructions": messages[0]["content"], "input": messages[1:]},
        "verifier_metadata": {"unit_tests": CASES},
    },
}


def chat(*turns):
    return [{"role": role, "content": text} for role, text in turns]


EXAMPLE = chat(("system", "Be brief."), ("user", "Write g."), ("assistant", "g = abs"))


@pytest.mark.parametrize("layout", ROWS)
def test_the_turns_are_kept_and_a_last_answer_is_not_shown(layout):
    given = EXAMPLE + chat(("user", "Write f."), ("assistant", "f = abs"))
    task = read_task(make_record(ROWS[layout](given), "row"))
    retry = next(Templates(task="{{ prompt }}!").conversations(task, [Turn("f = 0", "", "No.")]))
    assert retry[:-1] == EXAMPLE + chat(("user", "Write f.!"), ("assistant", "f = 0"))
    assert Templates(system="Hi.").opening(task)[0]["content"] == "Hi.\n\nBe brief."


def test_ids_and_digests_are_those_that_runs_have_stored():
    def read(prompt):
        return read_task(make_record(ROWS["verl"](prompt), "row"))

    as_text = read("Be brief.\n\nWrite g.")
    assert (read(EXAMPLE).task_id, read(EXAMPLE).digest) == (as_text.task_id, as_text.digest)
    longer, as_text = read(EXAMPLE + chat(("user", "f"))), read("Be brief.\n\nWrite g.\n\nf")
    assert longer.digest != as_text.digest == replace(longer, earlier_messages=()).digest
