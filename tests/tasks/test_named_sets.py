"""The named sets, against local stand-ins for the hub."""

import json

import datasets
import huggingface_hub
import pytest
from helpers import write_rows

from murphy.common.errors import InputError
from murphy.common.records import read_records
from murphy.rewards import load_tasks
from murphy.tasks import named_sets
from murphy.tasks.overlap import find_overlaps


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Rows by (repo, config, split) or by (repo, file). Each can be fetched only once."""
    content = {}

    def download(repo, name, repo_type, local_dir):
        assert repo_type == "dataset"
        local_dir.mkdir(parents=True, exist_ok=True)
        return write_rows(local_dir / name, content.pop((repo, name)))

    monkeypatch.setenv("MURPHY_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(
        datasets, "load_dataset", lambda repo, config, split: content.pop((repo, config, split))
    )
    return content


@pytest.fixture
def rows(shared_data):
    return lambda name: [record.fields for record in read_records(shared_data / name)]


def ids(spec):
    return [task.task_id for task in load_tasks(spec)]


@pytest.mark.slow
def test_mbpp_trains_on_nothing_that_it_evaluates(hub, rows, shared_data):
    every = rows("mbpp/mbpp.jsonl")
    for split, wanted in json.loads((shared_data / "mbpp/splits.json").read_text())["full"].items():
        part = [item for item in every if item["task_id"] in wanted]
        hub["google-research-datasets/mbpp", "full", split] = part
    train, test = load_tasks("mbpp:train"), load_tasks("mbpp:test")
    assert (len(train), len(test), find_overlaps(train, test)) == (361, 500, [])


@pytest.mark.slow
def test_bigcodebench_keeps_hard_out_of_training(hub, rows, shared_data):
    every = rows("bigcodebench/BigCodeBench-v0.1.4.jsonl.gz")
    hard = set(json.loads((shared_data / "bigcodebench/hard_task_ids.json").read_text()))
    hub["bigcode/bigcodebench", None, "v0.1.4"] = every
    hub["bigcode/bigcodebench-hard", None, "v0.1.4"] = [i for i in every if i["task_id"] in hard]
    train, validation = set(ids("bigcodebench:train")), set(ids("bigcodebench:validation"))
    assert (len(train), len(validation), train & validation) == (889, 100, set())
    assert not (train | validation) & {*hard, "BigCodeBench/814", "BigCodeBench/413"}
    with pytest.raises(InputError, match=r"cannot load no/such from the hub.*murphy prepare"):
        load_tasks("no/such")


def test_kodcode_splits_apart_and_leaves_out_unreadable_rows(hub, rows, monkeypatch, caplog):
    every = rows("kodcode/kodcode_demo.jsonl.gz")
    for item in every:
        item["test"] = item.pop("test_code")  # the hub's name for it
    broken = {**every[0], "question_id": "broken", "test": "def test_a(:"}
    hub["KodCode/KodCode-Light-RL-10K", None, "train"] = [*every, broken]
    assert len(load_tasks("kodcode")) == 232
    assert "left out" in caplog.text
    monkeypatch.setattr(named_sets, "_VALIDATION_TASKS", 20)
    monkeypatch.setattr(named_sets, "_KODCODE_TRAINING_TASKS", 50)
    train, validation = load_tasks("kodcode:train"), load_tasks("kodcode:validation")
    assert (len(train), len(validation), find_overlaps(train, validation)) == (50, 20, [])


@pytest.mark.parametrize(
    ("name", "repo", "file", "tests"),
    [
        ("humaneval+", "evalplus/humanevalplus", "HumanEvalPlus-OriginFmt", 900),
        ("MBPP+", "evalplus/mbppplus", "MbppPlus-OriginFmt", 100),
    ],
)
def test_evalplus_has_a_test_for_each_input(hub, rows, name, repo, file, tests):
    hub[repo, None, "test"] = rows(f"formats/{file}.jsonl.gz")[:1]
    (task,) = load_tasks(name)
    assert (len(task.suite.names) > tests, bool(task.reference)) == (True, True)
    assert load_tasks(name) == [task]  # from the copy


def test_livecodebench_by_release_date_and_difficulty(hub, rows, tmp_path, monkeypatch):
    first = rows("formats/livecodebench_lite_assembled.jsonl.gz")[0]
    for number in range(1, 7):
        problem = {
            **first,
            "question_id": str(number),
            "contest_date": f"2024-0{number}-15T18:30:00",
            "difficulty": "hard" if number % 2 else "easy",
        }
        file = "test.jsonl" if number == 1 else f"test{number}.jsonl"
        hub["livecodebench/code_generation_lite", file] = [problem]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "livecodebench").mkdir()  # such as a clone of the benchmark
    splits = {
        ":release_v2": "12",
        "": "123456",
        ":release_latest": "123456",
        ":v6": "6",
        ":v3_v5": "345",
        ":2024-02-15..2024-04-15": "234",
        ":release_v5,2024-03-01..,hard": "35",
        "/code_generation_lite:v2": "2",
    }
    assert {split: "".join(ids(f"livecodebench{split}")) for split in splits} == splits
    task = load_tasks("livecodebench:v2")[0]
    assert (task.metadata["difficulty"], task.visible) == ("easy", ("test_1",))
    for split in ("v7", "v5_v2", "train", "2024-13-01.."):
        with pytest.raises(InputError, match="has no split"):
            load_tasks(f"livecodebench:{split}")


def test_deepcoder_joins_its_subsets_and_keeps_its_splits_apart(hub, rows):
    def problem(text, number):
        cases = [{"input": str(number), "output": "1"}]
        return {"problem": text, "tests": json.dumps(cases)}

    repo = "agentica-org/DeepCoder-Preview-Dataset"
    lcb = rows("formats/livecodebench_rllm.jsonl.gz")
    hub[repo, "primeintellect", "train"] = [problem("a", 1), problem("a", 2), problem("seen", 3)]
    hub[repo, "taco", "train"] = [problem("b", 4), {"problem": "c", "tests": "[1]"}]
    hub[repo, "lcbv5", "train"], hub[repo, "lcbv5", "test"] = lcb[:2], lcb[2:3]
    hub[repo, "codeforces", "test"] = [problem("seen", 5)]
    train, test = load_tasks("deepcoder:train"), load_tasks("deepcoder:test")
    subsets = [task.metadata["subset"] for task in train]
    assert subsets == ["primeintellect", "primeintellect", "taco", "lcbv5", "lcbv5"]
    assert (len(test), train[3].suite.function) == (2, "countSeniors")
