"""Published task files, and their variations."""

import base64
import gzip
import json
import os
import pickle
import zlib

import pytest
from helpers import ASSERTS, RIGHT, WRONG, row, task, write_rows
from hypothesis import given
from hypothesis import strategies as st

from murphy.common.errors import InputError
from murphy.common.records import make_record, read_records
from murphy.rewards import load_tasks
from murphy.rewards.samples import read_samples
from murphy.tasks.formats import encoded, read_task

# A file, its tasks, those with a reference and with public tests, and which samples CI scores.
# MURPHY_TEST_ALL_SAMPLES=1 scores them all, which takes minutes.
PUBLISHED = [
    ("HumanEvalPlus.jsonl.gz", 164, 164, 164, slice(-12, None, 2)),
    ("HumanEvalPlus-OriginFmt.jsonl.gz", 10, 10, 10, slice(0, None, 10)),
    ("MbppPlus.jsonl.gz", 378, 378, 378, slice(0, None, 40)),
    ("MbppPlus-OriginFmt.jsonl.gz", 10, 10, 10, slice(None)),
    ("livecodebench_rllm.jsonl.gz", 19, 0, 0, slice(None)),
    ("livecodebench_lite_assembled.jsonl.gz", 9, 0, 9, slice(None)),
    ("livecodebench_sandboxfusion.jsonl.gz", 3, 0, 0, slice(None)),
    ("verl_livecodebench.parquet", 12, 0, 0, slice(None)),
    ("apps.jsonl.gz", 5, 4, 0, slice(0, None, 3)),
    ("taco_areal.jsonl.gz", 5, 5, 0, slice(0, None, 11)),
    ("leetcodedataset.jsonl.gz", 12, 12, 0, slice(None)),
    ("nemo_gym_code_gen.jsonl.gz", 5, 0, 0, slice(None)),
    ("acecode_open_instruct.jsonl.gz", 1, 0, 0, slice(None)),
]
SUM = "print(sum(map(int, input().split())))"
METHOD = "class Solution:\n    def add(self, a: int, b: int) -> int:\n        "
STDIN = [{"input": "1 2\n", "output": "3\n"}, {"input": "2 2\n", "output": "4\n"}]
CALLS = [
    {"input": "1\n2", "output": "3", "testtype": "functional"},
    {"input": "2\n2", "output": "4", "testtype": "functional"},
]
COLUMNS = {"inputs": ["1 2\n", "2 2\n"], "outputs": ["3\n", "4\n"]}
WRAPPED = {"inputs": [[1, 2], [2, 2]], "outputs": [[3], [4]], "fn_name": "add"}
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Add."}]


def encode(value, protocol=4):
    return base64.b64encode(zlib.compress(pickle.dumps(value, protocol))).decode()


def read(**fields):
    return read_task(make_record(fields, "test"))


def lite(private, **fields):
    tests = {"public_test_cases": json.dumps(CALLS[:1]), "private_test_cases": private}
    return {"question_content": "Add.", "starter_code": METHOD, **tests, **fields}


def verl(truth):
    return {"prompt": CHAT, "reward_model": {"style": "rule", "ground_truth": truth}}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "count", "references", "public", "some"), PUBLISHED)
def test_published_samples_get_their_verdicts(
    scorer, shared_data, name, count, references, public, some
):
    tasks = load_tasks(shared_data / "formats" / name)
    assert len(tasks) == count
    assert sum(bool(item.reference) for item in tasks) == references
    assert sum(bool(item.public) for item in tasks) == public
    path = shared_data / "formats" / f"{name.partition('.')[0]}.samples.jsonl.gz"
    pairs = list(zip(read_samples(path, tasks), read_records(path), strict=True))
    pairs = pairs if os.environ.get("MURPHY_TEST_ALL_SAMPLES") else pairs[some]
    futures = [
        scorer.submit(sample.task, sample.code, timeout=600, fail_fast=True) for sample, _ in pairs
    ]
    wrong = {
        record.where: future.result().summary
        for (_, record), future in zip(pairs, futures, strict=True)
        if future.result().solved != record.fields["right"]
    }
    assert wrong == {}


@pytest.mark.slow
def test_evalplus_has_its_types_oracles_and_tolerances(scorer, shared_data):
    tasks = {
        item.task_id: item
        for name in ("HumanEvalPlus", "MbppPlus")
        for item in load_tasks(shared_data / f"formats/{name}.jsonl.gz")
    }
    answers = {f"Mbpp/{n}": tasks[f"Mbpp/{n}"].reference for n in (106, 124, 252, 580, 793)}
    answers |= {
        "Mbpp/2": "def similar_elements(a, b): return list(set(b) & set(a))[::-1]",
        "Mbpp/737": "def check_str(s): return len(s) > 0 and s[0] in 'aeiouAEIOU'",
        "Mbpp/581": "def surface_Area(b, h): return round(b * b + 2 * b * (b*b/4 + h*h)**0.5)",
        "HumanEval/2": "def truncate_number(x): return x % 1 + 1e-9",
        "HumanEval/32": tasks["HumanEval/32"].reference,
    }
    verdicts = {name: scorer.score(tasks[name], code) for name, code in answers.items()}
    assert {name: item.summary for name, item in verdicts.items() if not item.solved} == {}
    off = scorer.score(tasks["HumanEval/2"], "def truncate_number(x): return x % 1 + 1e-3")
    assert (off.passed, off.judge) == (0, "sealed")
    assert not scorer.score(tasks["HumanEval/32"], "def find_zero(xs): return 0.0").solved
    assert tasks["Mbpp/2"].visible_suite.source.count("def test_") == 1


def test_the_broken_check_of_inlined_humaneval_32_is_mended(scorer):
    tests = (
        "def _poly(xs, x):\n    return xs[0] + xs[1] * x\n"
        "def check(candidate):\n    inputs = [[[-2, 1]], [[6, 2]]]\n    results = [2, -3]\n"
        "    for i, (inp, exp) in enumerate(zip(inputs, results)):\n"
        "        assert _poly(*candidate(*inp), inp) <= 0.0001\n"
    )
    item = read(prompt="Write find_zero.", entry_point="find_zero", test=tests)
    assert scorer.score(item, "def find_zero(xs): return -xs[0] / xs[1]").passed == 2
    assert scorer.score(item, "def find_zero(xs): return -99").passed == 0


def test_code_contests_has_public_cases_and_the_stated_tolerance(scorer, shared_data):
    tasks = load_tasks(shared_data / "formats/code_contests_rllm.jsonl.gz")
    assert [getattr(item.suite, "tolerance", 0) for item in tasks] == [0, 1e-4, 0, 0, 0, 0, 0, 1e-6]
    assert all(item.public == item.suite.names for item in tasks)
    assert scorer.score(tasks[7], "print(7.47870866)").solved
    assert not scorer.score(tasks[7], "print(7.479)").solved


VARIATIONS = {
    "lite, private as JSON": lite(json.dumps(CALLS[1:]), metadata='{"func_name": "add"}'),
    "lite, an older pickle": lite(encode(json.dumps(CALLS[1:]), protocol=2)),
    "taco, wrapped outputs": {"question": "Add.", "solutions": "[]", "input_output": WRAPPED},
    "apps, lines as lists": {
        "problem_id": 7,
        "question": "Add.",
        "input_output": json.dumps({"inputs": [["1 2"], ["2 2"]], "outputs": [["3"], ["4"]]}),
    },
    "deepcoder, primeintellect": {
        "problem": "Add.",
        "solutions": ["print 3", f"```python\n{RIGHT}```"],
        "tests": json.dumps(
            [
                {"type": "function_call", "fn_name": "add", "input": [a, 2], "output": [a + 2]}
                for a in (1, 2)
            ]
        ),
    },
    "deepcoder, taco": {"problem": "Add.", "solutions": [SUM], "tests": json.dumps(COLUMNS)},
    "deepcoder, lcbv5": {
        "problem": "Add.",
        "starter_code": "",
        "tests": json.dumps(CALLS),
        "metadata": {"func_name": "add"},
    },
    "code contests": {
        "name": "1_A",
        "description": "Add.",
        "public_tests": {"input": [], "output": []},
        "private_tests": {"input": ["1 2\n"], "output": ["3\n"]},
        "generated_tests": {"input": ["2 2\n"], "output": ["4\n"]},
        "solutions": {"language": [2, 3], "solution": ["int main;", SUM]},
    },
    "verl, encoded": verl(encode(json.dumps({**COLUMNS, "fn_name": None}))),
    "verl, wrapped calls": verl(json.dumps(WRAPPED)),
    "verl, a list of cases": verl(json.dumps(STDIN)),
    "verl, code": verl(json.dumps({"functional": "assert add(1, 2) == 3\nassert add(2, 2) == 4"})),
    "open-instruct": {
        "messages": CHAT,
        "ground_truth": ["assert add(1, 2) == 3", "assert add(2, 2) == 4"],
    },
    "nemo gym, calls": {
        "responses_create_params": {"input": CHAT},
        "verifier_metadata": {"unit_tests": WRAPPED},
    },
    "kodcode, online judge": {
        "question": "Add.",
        "test": repr({"stdin": COLUMNS["inputs"], "stdout": COLUMNS["outputs"]}),
        "test_info": [],
    },
    "sandboxfusion": {
        "content": "Add.",
        "labels": "{}",
        "test": encode({"input_output": json.dumps(COLUMNS)}),
    },
}


@pytest.mark.parametrize("fields", VARIATIONS.values(), ids=VARIATIONS)
def test_variations_of_the_formats(scorer, fields):
    item = read(**fields)
    reads_input = item.suite.runner == "program" and not item.suite.function
    right, wrong = (SUM, "print(4)") if reads_input else (RIGHT, WRONG)
    assert [scorer.score(item, code).passed for code in (right, wrong)] == [2, 1]
    assert item.reference == (right if fields.get("solutions") not in (None, "[]") else "")
    assert "Add." in item.prompt
    assert not any("3" in str(value) for value in item.metadata.values())  # no tests


@pytest.mark.parametrize(
    ("returns", "outputs", "expected"),
    [
        ("int", [[3], [4]], "3"),
        ("List[int]", [[3], [4]], "[3]"),
        ("List[int]", [[[3]], [[]]], "[3]"),
        ("List[int]", [[3], [4, 5]], "[3]"),
    ],
)
def test_the_declared_type_tells_a_wrapped_output_from_a_list(returns, outputs, expected):
    starter = METHOD.replace("-> int", f"-> {returns}")
    tests = {**WRAPPED, "outputs": outputs}
    item = read(question="Add.", solutions="", starter_code=starter, input_output=tests)
    assert item.suite.cases[0].output == expected


def test_long_integers_survive():
    digits = "7" * 5000
    tests = f'{{"inputs": [[1]], "outputs": [{digits}], "fn_name": "f"}}'
    assert read(question="?", input_output=tests).suite.cases[0].output == digits


class Hostile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_encoded_tests_are_never_unpickled(tmp_path):
    with pytest.raises(InputError, match="never unpickled"):
        read(**lite(encode(Hostile(tmp_path / "ran"))))
    assert not (tmp_path / "ran").exists()


def test_encoded_tests_may_be_large_up_to_a_limit(monkeypatch):
    assert encoded.decoded(encode("é" * (2 << 20))) == "é" * (2 << 20)
    monkeypatch.setattr(encoded, "MAX_RECORD_CHARACTERS", 1 << 20)
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read(**lite(encode(" " * (2 << 20))))


@given(st.text(min_size=20).map("x{}".format), st.integers(0, 5))
def test_any_encoded_text_comes_back(text, protocol):
    assert encoded.decoded(encode(text, protocol)) == text
    assert encoded.decoded(encode({"key": text}, protocol)) == {"key": text}


@given(st.binary(min_size=12))
def test_any_encoded_bytes_are_read_or_refused(data):
    try:
        value = encoded.decoded(base64.b64encode(zlib.compress(data)).decode())
    except InputError as error:
        value = str(error)
    assert isinstance(value, str | list | dict)


def test_a_row_of_no_format_gets_its_columns_and_the_nearest():
    message = "no format: question_id, question_content, cases.*LiveCodeBench.*`public_test_cases`"
    with pytest.raises(InputError, match=message):
        read(question_id=1, question_content="Add.", cases=STDIN)
    with pytest.raises(InputError, match=r"murphy or HumanEval, which also has .*`test`"):
        read(prompt="Add.", solution=RIGHT)


@pytest.mark.parametrize(
    "extra",
    [
        {"hidden_tests": ASSERTS},
        {"private_tests": json.dumps(STDIN)},
        {"private_tests": {"input": ["1"], "output": ["2"]}},
        {"private_test_cases": encode(json.dumps(STDIN))},
        {"plus_input": [[1, 2]]},
        {"assertions": ["assert add(1, 1) == 2"]},
        {"outputs": ["3"]},
        {"test_list": ["assert add(1, 1) == 2"]},
        {"checker": "def check(a, b, c): return True"},
    ],
    ids=lambda extra: next(iter(extra)),
)
def test_a_column_of_tests_that_would_not_run_is_refused(extra):
    with pytest.raises(InputError, match=next(iter(extra))):
        task(**extra)


def test_columns_that_only_sound_like_tests_are_metadata():
    extra = {"model_outputs": ["3"], "slow_tests": ["test_a"], "example_test": ASSERTS}
    assert task(**extra).metadata == extra


def test_the_user_is_told_of_tests_that_a_set_itself_leaves_out(tmp_path, caplog):
    asserts = ["assert add(1, 2) == 3"]
    rows = [
        {"task_id": 1, "text": "Add.", "test_list": asserts, "challenge_test_list": asserts},
        row(examples=STDIN, num_tests=4, difficulty="easy"),
        {"problem_id": 3, "question": "No tests.", "input_output": "", "solutions": ""},
        row("def test_a(): pass", task_id="kod", test_info=[]),
    ]
    tasks = load_tasks(write_rows(tmp_path / "t.jsonl", rows))
    assert [item.task_id for item in tasks] == ["1", "add", "kod"]
    assert tasks[1].metadata == {"examples": STDIN, "num_tests": 4, "difficulty": "easy"}
    for words in ("`challenge_test_list`", "`examples`", "line 3: the task has no", "test_a could"):
        assert words in caplog.text


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"checker": "def check(output): pass"}, "must define check"),
        ({"checker": "def check(:"}, "not valid Python"),
        ({"case_timeout": 0}, "above 0"),
        ({"tolerance": "nan"}, "finite"),
        ({"tolerance": "1,5"}, "must be a number"),
        ({"test": [*CALLS, *STDIN]}, "keep one kind"),
        ({"test": CALLS}, "no `fn_name` or starter code"),
    ],
)
def test_wrong_settings_of_a_program_are_refused(fields, cause):
    with pytest.raises(InputError, match=cause):
        read(**{"prompt": "Add.", "test": STDIN, **fields})


def test_samples_find_their_task_by_any_id_of_the_set(tmp_path):
    rows = [
        {"problem_id": 7, "question": "A", "input_output": COLUMNS},
        {"problem": "B", "tests": CALLS, "starter_code": METHOD},
        {"problem": "B", "tests": CALLS[:1], "starter_code": METHOD},
        row(task_id=2),
    ]
    tasks = load_tasks(write_rows(tmp_path / "t.jsonl", rows))
    ids = [{"problem_id": 7}, {"row": 1}, {"row": 2, "question_id": "x"}, {"task_id": "Mbpp/2"}]
    ids += [{"task_id": tasks[0].former_id}, {"task_id": "2.0"}]
    path = tmp_path / "s.jsonl.gz"
    path.write_bytes(gzip.compress(json.dumps([{**i, "solution": ""} for i in ids]).encode()))
    assert [sample.task for sample in read_samples(path, tasks)] == [*tasks, tasks[0], tasks[3]]


def test_a_kodcode_task_with_a_flawed_test_loads_with_its_flaw():
    tests = "def test_a():\n    assert add(1, 2) == 3\ndef test_b():\n    add(0, 0) == 0"
    row = {"question": "Add.", "test": tests, "test_info": [{"function_name": "add"}]}
    assert read_task(make_record(row, "row")).flaw.startswith("test_b could never fail")
