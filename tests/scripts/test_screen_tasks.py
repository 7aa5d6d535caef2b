"""`murphy tasks screen`, and training on the list that it writes."""

import pytest
from helpers import row, write_rows

from murphy.common.errors import InputError
from murphy.scripts import tasks
from murphy.train.config.recipes import parse_config
from murphy.train.run.task_sets import load_task_sets


def screen(folder, *models):
    """Each model is {task id: a letter for each answer, p for a pass}."""
    files = [folder / f"model{number}.jsonl" for number in range(len(models))]
    for path, answers in zip(files, models, strict=True):
        rows = [
            {"task_id": task_id, "status": "pass" if letter == "p" else "fail"}
            for task_id, letters in answers.items()
            for letter in letters
        ]
        write_rows(path, rows)
    tasks.main(["screen", *map(str, files), "--out", str(folder / "ids.txt")])
    return (folder / "ids.txt").read_text().split()


def trained_on(*words):
    config = parse_config([*map(str, words), "--dry_run"])
    return [task.task_id for task in load_task_sets(config)[0]]


def test_only_tasks_with_right_and_wrong_answers_are_listed(tmp_path, capsys):
    assert screen(tmp_path, {"a": "fff", "b": "fpf", "c": "ppp", "d": "ppf", "e": "f"}) == [
        "b",
        "d",
    ]
    assert "Of 5 tasks, 2 are solved sometimes, 2 never and 1 always." in capsys.readouterr().out


def test_several_results_count_together(tmp_path):
    assert screen(tmp_path, {"a": "f", "b": "p", "c": "p"}, {"a": "f", "b": "f", "c": "p"}) == ["b"]


def test_one_answer_a_task_is_refused(tmp_path):
    with pytest.raises(InputError, match="more --repeats"):
        screen(tmp_path, {"a": "f", "b": "p"})
    assert not (tmp_path / "ids.txt").exists()


def test_a_run_trains_on_the_list_beside_its_recipe(tmp_path):
    write_rows(tmp_path / "tasks.jsonl", [row(task_id=name) for name in "abcd"])
    screen(tmp_path, {"a": "ff", "b": "fp", "c": "pp", "d": "pf"})
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(f"train_tasks: {tmp_path}/tasks.jsonl\ntrain_task_ids: ids.txt\n")
    assert trained_on("--config", recipe) == ["b", "d"]
    assert trained_on("--config", recipe, "--max_train_tasks", 1) in (["b"], ["d"])


@pytest.mark.parametrize(
    ("listing", "cause"),
    [("a\nz\n", "names 'z'"), ("\n", "is empty"), ("a\n", "no task of set 2"), (None, "ids.txt")],
)
def test_a_list_that_does_not_fit_the_sets_is_refused(tmp_path, listing, cause):
    sets = [tmp_path / f"{name}.jsonl" for name in "ab"]
    for path in sets:
        write_rows(path, [row(task_id=path.stem)])
    if listing:
        (tmp_path / "ids.txt").write_text(listing)
    with pytest.raises(InputError, match=cause):
        trained_on("--train_tasks", *sets, "--train_task_ids", tmp_path / "ids.txt")
