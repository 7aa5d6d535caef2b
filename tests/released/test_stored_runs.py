"""Runs that earlier versions began go on as they began, and with the same tasks only."""

import json
import shutil

import pytest
from helpers import ASSERTS, row, write_rows

from murphy.evaluation.runs import RunFolder
from murphy.scripts.main import main

FORMAT_1, FORMAT_2 = "037400a", "f2d6379"
RUN_EACH = """import json, sys
from murphy.scripts.main import main
for command in json.loads(sys.argv[1]):
    assert main(command) == 0
"""
GUARDED = "if __name__ == '__main__':\n    assert add(1, 2) == 3\nassert add(2, 5) == 7\n"
ROWS = [row(ASSERTS, task_id="plain"), row(GUARDED, task_id="corrected")]


def training(model, tasks, folder, *more, steps=1):
    words = f"""train --model_name_or_path {model} --train_tasks {tasks} --output_dir {folder}
        --num_generations 2 2 --prompts_per_step 2 --max_completion_length 4 --max_steps {steps}
        --check_repeats 1 --workers 1 --report_to none --use_cpu"""
    return [*words.split(), *more]


@pytest.fixture(scope="module")
def stored(python_of, tiny, tmp_path_factory):
    root = tmp_path_factory.mktemp("stored")
    tasks = write_rows(root / "tasks.jsonl", ROWS)
    commands = {
        FORMAT_1: [training(tiny(), tasks, root / "first")],
        FORMAT_2: [
            training(tiny(), tasks, root / "defaults"),
            training(tiny(), tasks, root / "informative", "--reward", "informative"),
        ],
    }
    for commit, listed in commands.items():
        python_of(commit)("-c", RUN_EACH, json.dumps(listed))
    return root


@pytest.fixture
def extend(stored, tiny, tmp_path, capsys):
    """Trains a copy of a stored run on. Returns the exit status, the messages and its options."""

    def run(name, *more, rows=ROWS, steps=2):
        folder = tmp_path / name
        if not folder.exists():
            shutil.copytree(stored / name, folder)
        tasks = write_rows(tmp_path / "tasks.jsonl", rows)
        status = main(training(tiny(), tasks, folder, *more, steps=steps))
        return status, capsys.readouterr().err, RunFolder(folder).read_manifest()["config"]

    return run


@pytest.mark.parametrize("name", ["first", "defaults"])
def test_a_run_keeps_the_defaults_that_it_began_with(extend, name):
    status, said, _ = extend(name, "--reward", "informative")
    assert (status, "reward was fraction, is informative" in said) == (1, True)
    for steps in (2, 3):  # the second time, this version wrote the manifest
        status, said, options = extend(name, steps=steps)
        assert (status, options["reward"], options["train_feedback"]) == (0, "fraction", "all")
        assert "goes on with `reward: fraction`, as it began" in said


def test_a_run_with_informative_says_once_that_its_formula_is_mended(extend):
    status, said, options = extend("informative", "--reward", "informative")
    assert (status, options["reward"], options["train_feedback"]) == (0, "informative", "all")
    assert "From step 2 on, `informative` has its mended formula" in said
    assert "mended" not in extend("informative", steps=3)[1]


@pytest.mark.parametrize(
    "change",
    [{"task_id": "other"}, {"prompt": "Write plus."}, {"test": "assert add(1, 1) == 2\n" * 2}],
    ids=lambda change: next(iter(change)),
)
def test_a_corrected_task_lets_no_other_set_into_a_run_of_format_1(extend, change):
    status, said, _ = extend("first", rows=[ROWS[0] | change, ROWS[1]])
    assert (status, "train_tasks was 2 tasks" in said) == (1, True)
