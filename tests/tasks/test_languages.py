import json

import pytest
from helpers import task

from murphy.common.errors import InputError
from murphy.tasks.loading import load_tasks

ROW = {"prompt": "Echo.", "test": [{"input": "1", "output": "1"}]}


@pytest.mark.parametrize(
    "columns",
    [
        *({"language": name} for name in ("go", " Golang", "C++17", "GNU C11", "Java 8", "js")),
        {"Lang": "rust"},
        {"languages": ["c", "c#"]},
        {"programmingLanguage": "Newlang"},
        {"labels": {"programming_language": "cpp"}},
        {"extra_info": '{"language": "go"}'},
        {"language": "go", "test": "func TestAdd(t *testing.T) {}"},
    ],
)
def test_a_row_for_another_language_is_refused(tmp_path, columns):
    (tmp_path / "tasks.jsonl").write_text(json.dumps(ROW | columns))
    with pytest.raises(InputError, match=r"tasks.jsonl, line 1: .* only Python can be judged"):
        load_tasks(tmp_path / "tasks.jsonl")


@pytest.mark.parametrize(
    "name",
    ["Python 3.10", "PYTHON3", "py", "pypy3", "go, python", "en", "sv", "zh-CN", "German", "", 3],
)
def test_python_and_the_languages_of_people_pass(name):
    assert task(language=name, source_language="java").metadata["language"] == name


def test_a_mixed_set_keeps_its_python_rows_and_says_so(tmp_path, caplog):
    rows = [ROW | {"task_id": "echo", "language": name} for name in ("go", "python", "java")]
    (tmp_path / "tasks.json").write_text(json.dumps(rows))
    assert [one.metadata["language"] for one in load_tasks(tmp_path / "tasks.json")] == ["python"]
    assert "In 2 rows, the task is not for Python" in caplog.text


def test_a_folder_for_another_language_is_refused(tmp_path):
    (tmp_path / "prompt.md").write_text("Echo.")
    (tmp_path / "task.yaml").write_text("language: go")
    with pytest.raises(InputError, match=r"task.yaml: `language` is 'go'"):
        load_tasks(tmp_path)
