import csv
import gzip
import io
import json

import pyarrow.parquet
import pytest
from helpers import ASSERTS, PYTEST, RIGHT, UNITTEST, WRONG, row, task, write_rows
from hypothesis import given
from hypothesis import strategies as st

from murphy.common.errors import InputError
from murphy.common.records import read_records
from murphy.rewards import load_tasks
from murphy.rewards.checks import check_tasks
from murphy.tasks.overlap import find_overlaps

ROWS = [
    row(task_id="é/1", public_tests=["test_b"]),
    row(PYTEST, task_id="2", public_tests=["test_a"]),
]


def as_csv(rows, delimiter=","):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


JSONL = "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in ROWS)
FILES = {
    "bom.jsonl": JSONL.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "wide.jsonl": JSONL.encode("utf-16"),
    "PACKED.JSONL.GZ": gzip.compress(JSONL.encode()),
    "list.json": json.dumps(ROWS, indent=2).encode(),
    "capitals.json": json.dumps(
        [{key.title().replace("_", " "): value for key, value in item.items()} for item in ROWS]
    ).encode(),
    "plain.csv": as_csv(ROWS).encode(),
    "excel.csv": ("sep=;\r\n" + as_csv(ROWS, ";") + ";;;;;\r\n").encode("utf-8-sig"),
    "titled.csv": ("Our tasks, March;;\n\nFor training\n" + as_csv(ROWS, ";")).encode(),
    "tabs.tsv": as_csv(ROWS, "\t").encode(),
}


def essentials(tasks):
    return [(item.task_id, item.prompt, item.suite, item.reference, item.public) for item in tasks]


@pytest.mark.parametrize("name", [*FILES, "table.parquet"])
def test_files_load_alike_however_they_were_saved(tmp_path, name):
    if name in FILES:
        (tmp_path / name).write_bytes(FILES[name])
    else:
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / name)
    assert essentials(load_tasks(tmp_path / name)) == essentials(
        load_tasks(write_rows(tmp_path / "plain.jsonl", ROWS))
    )


@given(
    st.lists(
        st.fixed_dictionaries(
            {
                key: st.text(st.characters(exclude_characters="\r\0\ufeff", codec="utf-8")).map(
                    "x{}".format
                )
                for key in "ab"
            }
        ),
        min_size=1,
        max_size=4,
    )
)
def test_any_text_survives_csv_and_jsonl(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "rows"
    for text in (as_csv(rows), "\n".join(json.dumps(item, ensure_ascii=False) for item in rows)):
        path.write_bytes(text.encode())
        assert [record.fields for record in read_records(path)] == rows


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ('{"task_id": "b", "prompt": ', "not valid JSON"),
        ('{"task_id": "b", "task_id": "c"}', "appears twice"),
        ("7", "expected an object"),
        (json.dumps(row()), "already used at"),
        (json.dumps(row(task_id="b", prompt="")), "`prompt` is missing"),
        (json.dumps(row("def test_a(:", task_id="b")), "not valid Python"),
        (json.dumps(row(task_id="b", entry_point="Add")), "appears in none"),
        (json.dumps(row("x = 1", task_id="b")), "no tests found"),
        (json.dumps(row(task_id="b", tests=PYTEST)), "both `test` and `tests`"),
        (json.dumps(row(task_id="b", public_tests=["test_z"])), "test_z"),
        (json.dumps(row({"inputs": ["1"], "outputs": []}, task_id="b")), "same length"),
    ],
)
def test_a_broken_row_gets_its_file_line_and_cause(tmp_path, second, cause):
    (tmp_path / "t.jsonl").write_text(f"{json.dumps(row())}\n\n{second}\n")
    with pytest.raises(InputError, match=rf"t\.jsonl, line 3: .*{cause}"):
        load_tasks(tmp_path / "t.jsonl")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no tasks"),
        (gzip.compress(b"{}" * 99)[:20], "cut short"),
        (b"\n" * 20_000 + b'{"a": "\xe9"}', "line 20001: not valid UTF-8"),
        (b"PAR1x", "Parquet"),
    ],
    ids=["empty", "gzip", "encoding", "parquet"],
)
def test_a_broken_file_gets_its_cause(tmp_path, content, cause):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        load_tasks(tmp_path / "t")


def test_a_typed_csv_with_spaces_and_splits(tmp_path):
    (tmp_path / "t.csv").write_text(
        'prompt, test, split\nA, "assert add(1, 2)", Train.\nB, assert f(1), test\n'
    )
    (item,) = load_tasks(f"{tmp_path}/t.csv:train")
    assert (item.prompt, item.suite.source.strip()) == ("A", "def test_1():\n    assert add(1, 2)")


def test_a_folder_of_tasks(tmp_path, scorer):
    files = {
        "one/PROMPT.md": "\ufeffWrite add.\r\n",
        "one/test_add.py": (
            "from adder import add\ndef test_public_sum(): assert add(2, 2) == 4\n"
            "def test_file(n): assert add(n, 1) == 8"
        ),
        "one/conftest.py": (
            "import pytest\n@pytest.fixture\ndef n(): return int(open('data/n.txt').read())"
        ),
        "one/data/n.txt": "7",
        "one/task.yaml": "module: adder\ndifficulty: easy\nmetadata: {team: a}",
        "one/solution.py": RIGHT,
        "two/prompt.txt": "Write add.",
        "two/add_test.py": "from solution import add\n"
        + UNITTEST
        + "    @unittest.skip('later')\n    def test_e(self): 1 / 0\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    one, two = load_tasks(tmp_path)
    assert (one.task_id, one.prompt, one.visible, sorted(one.suite.files)) == (
        "one",
        "Write add.\n",
        ("test_public_sum",),
        ["conftest.py", "data/n.txt"],
    )
    assert [scorer.score(item, code).reward for item in (one, two) for code in (RIGHT, WRONG)] == [
        1,
        0.5,
        1,
        0.25,
    ]
    assert one.metadata == {"module": "adder", "difficulty": "easy", "team": "a"}
    (tmp_path / "one" / "task.yaml").write_text("entrypoint: add")
    with pytest.raises(InputError, match="unknown setting 'entrypoint'"):
        load_tasks(tmp_path)
    (tmp_path / "one" / "task.yaml").unlink()
    (tmp_path / "two" / "test_more.py").write_text(PYTEST)
    with pytest.raises(InputError, match="more than one test file"):
        load_tasks(tmp_path)


@pytest.mark.parametrize("tests", [UNITTEST, PYTEST, ASSERTS, PYTEST + "test_a()\ntest_d()\n"])
def test_visible_tests_run_alone_without_the_others_source(scorer, tests):
    whole = task(tests)
    sources = [whole.suite.only([name]).source for name in whole.suite.names]
    assert [source.count("add(") for source in sources] == [1, 1, 1, 1]
    assert scorer.submit(whole, RIGHT, suite=whole.visible_suite).result().passing == whole.visible
    assert len(whole.visible) == 2


def test_one_test_always_stays_hidden():
    assert task("assert add(1, 1) == 2").visible == ()
    assert len(task(public_tests="test_a, test_b, test_c, test_d").visible) == 3
    assert len({task(task_id=str(number)).visible for number in range(20)}) > 1


def test_starter_is_usable_and_its_splits_are_apart(scorer):
    train, test = load_tasks("starter:train"), load_tasks("starter:test")
    assert (len(train), len(test), find_overlaps(train, test)) == (45, 15, [])
    assert not [
        check for check in check_tasks(scorer, train + test, repeats=1).values() if check.problem
    ]
    assert load_tasks("starter", "complete")[0].prompt.startswith(
        "Complete this code:\n```python\ndef task_func"
    )


@pytest.mark.parametrize(
    ("fields", "shared"),
    [
        ({"prompt": "?", "test": ASSERTS}, "id"),
        ({"task_id": "b", "test": ASSERTS}, "prompt"),
        ({"task_id": "b", "prompt": "?"}, "tests"),
    ],
)
def test_overlap_is_found_by_id_or_content(fields, shared):
    assert [item.shared for item in find_overlaps([task()], [task(**fields)])] == [
        f"the same {shared}"
    ]


@pytest.mark.parametrize(
    ("file", "source", "is_refused"),
    [
        ("more/test_b.py", "def test_b():\n    assert add(0, 0) == 0", True),
        ("data/test_b.py", "from solution import add\nassert add(0, 0) == 0", True),
        ("data/test_b.py", "def test_b():\n    assert len('') == 0", False),
        ("more/test_values.py", "VALUES = [1, 2]", False),
    ],
)
def test_tests_in_a_subfolder_are_refused_unless_they_are_data(tmp_path, file, source, is_refused):
    (tmp_path / "prompt.md").write_text("Write add.")
    (tmp_path / "test_a.py").write_text("assert add(1, 2) == 3")
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_text(source)
    if is_refused:
        with pytest.raises(InputError, match=f"{file}: these tests would not run"):
            load_tasks(tmp_path)
    else:
        assert list(load_tasks(tmp_path)[0].suite.files) == [file]
