"""Files are read a record at a time, within stated limits, and large cases wait on disk."""

import copy
import gzip
import json
import pickle
import tracemalloc
from dataclasses import replace

import pytest
from helpers import PYTEST, write_rows
from hypothesis import given
from hypothesis import strategies as st

from murphy.common import records
from murphy.common.errors import InputError
from murphy.common.records import read_records
from murphy.rewards import load_tasks
from murphy.sandbox.stored_cases import CaseStore
from murphy.sandbox.suite import Case, ProgramSuite

pytestmark = pytest.mark.slow

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


def large_row(number, size):
    cases = [{"input": f"{n} " * size, "output": str(n * size)} for n in range(1, 5)]
    return {"task_id": number, "prompt": "Sum standard input.", "test": cases}


@given(
    st.lists(st.fixed_dictionaries({"a": VALUES})), st.integers(1, 40), st.sampled_from([None, 1])
)
def test_json_reads_alike_wherever_it_is_cut(tmp_path_factory, rows, piece, indent):
    path = tmp_path_factory.getbasetemp() / "pieces.json"
    lines = "\n".join(json.dumps(item, indent=indent) for item in rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "_PIECE", piece)
        for text in (lines, json.dumps(rows, indent=indent)):
            path.write_text(text)
            assert [record.fields for record in read_records(path)] == rows


@given(st.lists(st.tuples(st.text(), st.text(), st.sampled_from([1, 700, 70_000])), max_size=6))
def test_stored_cases_equal_those_in_memory(texts):
    cases = tuple(Case(f"t{n}", a[:3] * size, b) for n, (a, b, size) in enumerate(texts))
    suite = ProgramSuite(cases=cases)
    stored = replace(suite, cases=CaseStore().add(cases))
    assert (stored, stored.digest, stored.only(["t1"])) == (suite, suite.digest, suite.only(["t1"]))
    assert pickle.loads(pickle.dumps(stored)) == copy.deepcopy(stored) == suite


@pytest.mark.parametrize("name", ["lines.jsonl", "list.json"])
def test_memory_follows_one_row_and_not_the_file(tmp_path, scorer, name):
    rows = [large_row(number, 50_000) for number in range(50)]
    path = write_rows(tmp_path / name, rows if name.endswith("l") else [rows])
    tracemalloc.start()
    tasks = load_tasks(path)
    digests = {task.digest for task in tasks}
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(digests), peak < path.stat().st_size / 4) == (50, True)
    assert scorer.score(tasks[-1], "print(sum(map(int, input().split())))").passed == 4


@pytest.mark.parametrize("filler", [b"\n", b"[],", b"a"])
def test_a_gzip_bomb_is_refused_without_being_held(tmp_path, filler):
    (tmp_path / "t.jsonl.gz").write_bytes(gzip.compress(filler * (1 << 20)) * 100)
    tracemalloc.start()
    with pytest.raises(InputError, match="more than 32 MiB and 200 times its size"):
        load_tasks(tmp_path / "t.jsonl.gz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20


def test_a_record_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORD_CHARACTERS", 1 << 20)
    path = write_rows(tmp_path / "t.jsonl", [large_row(0, 10), large_row(1, 200_000)])
    with pytest.raises(InputError, match="line 2: a record is longer than the limit of 1 MiB"):
        load_tasks(path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.jsonl", '{"prompt": "?", "test": ' + "[" * 100_000),
        ("t.jsonl", json.dumps({"prompt": "?", "test": "assert " + "f(1) + " * 2000 + "1"})),
        ("task.yaml", "domains: " + "[" * 100_000),
        ("task.json", '{"domains": ' + "[" * 5000 + "]" * 5000 + "}"),
    ],
    ids=["row", "code", "yaml", "json"],
)
def test_deep_nesting_is_refused(tmp_path, name, text):
    for file, content in {"prompt.md": "?", "test_a.py": PYTEST, name: text}.items():
        (tmp_path / file).write_text(content)
    with pytest.raises(InputError, match=r"limit|levels|deep"):
        load_tasks(tmp_path / name if name == "t.jsonl" else tmp_path)
