"""Rows without tests, in each of the three ways of reading."""

import itertools

import pytest
from datasets import Dataset, DatasetDict, IterableDataset
from helpers import row, write_rows

from murphy.common.errors import InputError
from murphy.tasks import load_tasks
from murphy.tasks.loading import load_tested_tasks
from murphy.tasks.overlap import find_overlaps
from murphy.tasks.rows import columns_of, empty_tasks

TALK = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hello"},
    {"role": "user", "content": "Are you there?"},
    {"role": "assistant", "content": "Yes."},
    {"role": "user", "content": "Count."},
]
ODD = {"prompt": TALK, "id": 1.5, "Answer": "A", "answer": None, "tests": [1], "My Level": {"a": 2}}
VERL = {
    "data_source": "openai/gsm8k",
    "prompt": [{"role": "user", "content": "How many?"}],
    "ability": "math",
    "reward_model": {"style": "rule", "ground_truth": "72"},
    "extra_info": {"split": "train", "index": 0, "answer": "48 + 24 = 72\n#### 72"},
}


@pytest.mark.parametrize("form", ["list", "dataset", "jsonl", "parquet"])
def test_plain_rows_keep_every_column_and_turn_and_stay_when_repeated(form, tmp_path):
    source = rows = [ODD, ODD, ODD | {"language": "go"}][: 3 if form in ("list", "jsonl") else 2]
    if form == "dataset":
        source = Dataset.from_list(rows)
    elif form == "jsonl":
        write_rows(source := tmp_path / "rows.jsonl", rows)
    elif form == "parquet":
        Dataset.from_list(rows).to_parquet(source := tmp_path / "rows.parquet")
    tasks = load_tasks(source, reading="plain")
    assert [columns_of(task) for task in tasks] == rows
    assert len({task.task_id for task in tasks}) == len(rows)
    assert (tasks[0].messages, tasks[0].suite.names, tasks[0].is_bare_text) == (TALK, (), False)


def test_a_csv_file_keeps_the_names_of_its_columns(tmp_path):
    (tmp_path / "rows.csv").write_text("prompt,Gold Label,Split\nHi,yes,train\nHo,no,test\n")
    (task,) = load_tasks(f"{tmp_path}/rows.csv:test", reading="plain")
    assert columns_of(task) == {"prompt": "Ho", "Gold Label": "no", "Split": "test"}
    assert task.is_bare_text


def test_a_digest_covers_each_column_but_not_their_order():
    rows = [{"id": "a", "n": 1, "m": 2}, {"m": 2, "n": 1, "id": "a"}, {"id": "a", "n": "1", "m": 2}]
    for reading in ("plain", "any"):
        digests = [load_tasks([one], reading=reading)[0].digest for one in rows]
        assert digests[0] == digests[1] != digests[2]


def test_users_code_cannot_change_a_task_through_its_row():
    (task,) = load_tasks([ODD], reading="plain")
    columns_of(task)["tests"].append(2)
    task.messages[0]["content"] = ""
    assert (columns_of(task)["tests"], task.messages) == ([1], TALK)


def test_any_reading_takes_tests_as_usual_and_keeps_the_other_rows():
    rows = [row(), {"id": 7, "Question": "Why?"}, {"prompt": "Run", "inputs": "x"}, {"seed": 3}]
    tested, *others = load_tasks(rows, reading="any")
    assert (tested.digest, columns_of(tested)) == (load_tasks([row()])[0].digest, row())
    assert [columns_of(task) for task in others] == rows[1:]
    assert others[0].metadata["Question"] == others[0].metadata["question"] == "Why?"
    assert [task.prompt for task in others] == ["Why?", "Run", ""]
    assert others[0].task_id == "7"
    with pytest.raises(InputError, match="row 2: the columns fit no format"):
        load_tasks(rows)


def test_arrows_empty_keys_and_text_parts_do_not_reach_the_template():
    prompts = [
        [{"role": "user", "content": [{"type": "text", "text": "Hi"}], "name": None}],
        [{"role": "user", "content": [{"type": "text", "text": "Ho"}], "name": "Bo"}],
    ]
    first, second = load_tasks(Dataset.from_dict({"prompt": prompts}), reading="plain")
    assert first.messages == [{"role": "user", "content": "Hi"}]
    assert second.messages == [{"role": "user", "content": "Ho", "name": "Bo"}]


def test_a_stream_is_read_up_to_a_limit():
    def endless():
        yield from ({"prompt": str(number)} for number in itertools.count())

    stream = IterableDataset.from_generator(endless)
    assert [task.prompt for task in load_tasks(stream, reading="plain", limit=2)] == ["0", "1"]
    with pytest.raises(InputError, match="may never end"):
        load_tasks(stream, reading="plain")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (Dataset.from_dict({"prompt": []}), "has no rows"),
        (DatasetDict(train=Dataset.from_dict({"prompt": ["a"]})), "not a dict of train"),
        (["text"], "row 1: expected an object"),
        ([{"prompt": "Hi", 3: 4}], "names of columns must be text"),
        ([{"prompt": 3}], "must be text or a list"),
        ([{"prompt": ["Hi"]}], "needs a `role`"),
        ([{"prompt": [{"role": "user", "content": [{"type": "image"}]}]}], "must be text"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(rows, cause):
    with pytest.raises(InputError, match=cause):
        load_tasks(rows, reading="plain")


@pytest.mark.parametrize(
    ("given", "answer"),
    [
        ({"problem": "p", "answer": r"$\frac{1}{2}$"}, r"\frac{1}{2}"),
        ({"Problem": "p", "Answer": 0}, "0"),
        ({"problem": "p", "answer": 1e-5}, "0.00001"),
        ({"question": "p", "answer": "48/2 = <<48/2=24>>24\n#### 1,072"}, "1,072"),
        ({"problem": "p", "solution": r"So $\boxed{\frac{a}{b}}$."}, r"\frac{a}{b}"),
        ({"prompt": "p", "solution": "$3$"}, "3"),
        ({"problem": "p", "solution": "Think.", "answer": "[0, 1]", "tests": None}, "[0, 1]"),
        ({"messages": [{"role": "user", "content": "p"}], "ground_truth": ["5"]}, "5"),
        ({"problem": "p", "answer": None}, ""),
        (VERL, "72"),
    ],
)
def test_rows_with_a_final_answer(given, answer):
    (task,) = load_tasks([given])
    assert (task.environment, task.reference, bool(task.prompt)) == ("answer", answer, True)


def test_a_worked_answer_among_the_messages_is_never_shown():
    messages = [{"role": "user", "content": "p"}, {"role": "assistant", "content": "It is 5"}]
    (task,) = load_tasks([{"messages": messages, "answer": "5"}])
    assert task.messages == messages[:1]


def test_rows_about_code_do_not_become_maths(tmp_path):
    code = VERL | {"reward_model": {"ground_truth": "assert f(1) == 2\nassert f(2) == 3"}}
    write_rows(tmp_path / "mixed.jsonl", [row(answer="4"), code, VERL])
    tasks = load_tasks(tmp_path / "mixed.jsonl")
    assert [task.environment for task in tasks] == ["code", "code", "answer"]
    assert len(load_tasks(f"{tmp_path}/mixed.jsonl:train")) == 2
    assert load_tested_tasks(tmp_path / "mixed.jsonl") == tasks[:2]
    write_rows(tmp_path / "maths.jsonl", [VERL])
    with pytest.raises(InputError, match="has final answers and no tests"):
        load_tested_tasks(tmp_path / "maths.jsonl")
    for lost_tests in (
        {"question": "p", "answer": "def f():\n    return 1"},
        {"question": "p", "answer": "1", "unit_tests": ["assert f() == 1"]},
        {"prompt": "p", "solution": "x = 1"},
        VERL | {"reward_model": {"ground_truth": '{"inputs": [], "outputs": []}'}},
        VERL | {"reward_model": {"ground_truth": ""}},
        VERL | {"ability": "code"},
    ):
        with pytest.raises(InputError):
            load_tasks([lost_tests])


def test_rows_overlap_by_their_question_or_as_wholes():
    def shared(train, evaluation, reading):
        sets = (load_tasks(rows, reading=reading) for rows in (train, evaluation))
        return [overlap.shared for overlap in find_overlaps(*sets)]

    sums = [{"id": 0, "problem": "1 + 1", "answer": 2}, {"id": 1, "problem": "2", "answer": 2}]
    assert shared(sums, [{"id": 0, "problem": "3 - 1", "answer": 2}], "known") == []
    assert shared(sums, [{"problem": "1 +  1", "answer": "2"}], "known") == ["the same prompt"]
    games = [{"prompt": "Play", "seed": seed} for seed in range(3)]
    assert shared(games[:2], games[2:], "plain") == []
    assert shared(games[:2], games[1:], "plain") == ["the same row"]
    assert shared(games[:1] * 4, games[:1], "plain") == []
    assert find_overlaps(empty_tasks(1), empty_tasks(2)) == []
