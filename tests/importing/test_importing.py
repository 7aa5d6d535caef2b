import compileall
import contextlib
import io
import json
import shutil
import sys
import venv
from dataclasses import replace
from types import SimpleNamespace

import pytest
from helpers import fenced, reward_server
from small_projects import SHOP, SLUG, WORDS, write_project

from murphy.common.errors import InputError, SandboxError
from murphy.evaluation.self_tests import suite_from_reply
from murphy.importing.importer import import_project
from murphy.importing.layout import Layout
from murphy.rewards import Scorer, load_tasks
from murphy.rewards.feedback import describe
from murphy.rewards.informative.shown import shown_tests
from murphy.rewards.informative.stubs import StubTrial
from murphy.rewards.server.client import RemoteScorer
from murphy.sandbox.project import unpack
from murphy.scripts.main import main
from murphy.tasks.overlap import find_overlaps


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def imported(source, out, *options):
    before = contents(source)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(["tasks", "import", str(source), "--out", str(out), *options]) == 0
    assert contents(source) == before
    dropped = map(json.loads, (out / "dropped.jsonl").read_text().splitlines())
    return SimpleNamespace(
        source=source,
        out=out,
        printed=printed.getvalue(),
        tasks={task.task_id: task for task in load_tasks(out)},
        dropped={item["function"]: item["reason"] for item in dropped},
        left_out=json.loads((out / "import.json").read_text())["left_out"],
    )


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    source = write_project(folder / "my shop", SHOP)
    return imported(source, folder / "tasks", "--python", sys.executable, "--test-share", "0.4")


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    """In an environment without pytest, where it is installed, vendored and editable too."""
    folder = tmp_path_factory.mktemp("words")
    source = write_project(folder / "words", WORDS)
    venv.create(folder / "env", symlinks=True)
    site = next(folder.glob("env/lib/python*/site-packages"))
    (site / "words.pth").write_text(str(source / "src"))
    for copy in (site / "words", site / "other/_vendor/words"):
        shutil.copytree(source / "src/words", copy)
    for place in (site, source / "src"):
        compileall.compile_dir(place, quiet=1)
    python = str(folder / "env/bin/python")
    result = imported(source, folder / "tasks", "--python", python, "--timeout", "8")
    result.site, result.python = site, python
    return result


@pytest.fixture(scope="module")
def bare(words):
    with Scorer(words.python) as scorer:
        yield scorer


def own_names(task):
    return {name.rpartition(".")[2] for name in task.suite.names}


@pytest.mark.slow
def test_each_tested_function_is_a_task_and_the_rest_have_a_reason(shop):
    methods = {f"shop.cart.Cart.{name}" for name in ("__init__", "total", "__eq__")}
    assert set(shop.tasks) == {"shop.prices.rate", "shop.prices.gross", *methods}
    assert shop.dropped == {
        "shop.prices.discount": "a test of it fails",
        "shop.prices.note": "a stub passes its tests",
        "shop.prices.unused": "no test reaches it",
    }
    assert "5 tasks of the 7 functions that the tests reach" in shop.printed
    assert "1 because a stub passes its tests\n    shop.prices.note" in shop.printed


def test_tests_that_do_not_pass_are_left_out_with_their_cause(shop, words):
    causes = {name.rpartition("::")[2]: cause for name, cause in shop.left_out.items()}
    assert causes == {
        "tests/test_script.py": "SystemExit: 3",
        "test_rate[air-0]": "XFailed: it is expected to fail",
        "test_discount": "AssertionError: assert discount(100) == 99",
        "test_with_a_plugin": "LookupError: no fixture `mocker` is found; is its plugin installed?",
    }
    assert [*words.left_out.values()] == ["TooSlow: the test ran for more than 2 s"]


def test_a_task_has_each_test_that_needs_its_function_once(shop):
    task = shop.tasks["shop.prices.gross"]
    wanted = {"gross", "test_gross", "test_gross_rounds_down", "test_total", "test_each"}
    assert (own_names(task), len(task.suite.names)) == (wanted, 5)
    assert "doctest.shop.prices.gross" in shown_tests(task)


def test_a_unittest_suite_needs_no_pytest(words):
    assert {name: own_names(task) for name, task in words.tasks.items()} == {
        "words.slug": {"test_spaces", "test_marks_0", "test_empty"},
        "words.later": {"test_later"},
        "words.calendar.week": {"test_week"},  # and not the one that needs another to run first
        "words.table": own_names(words.tasks["words.table"]) | {"test_table"},
    }


def test_references_pass_and_stubs_earn_nothing(shop, words, scorer, bare):
    for project, judge in [(shop, scorer), (words, bare)]:
        tasks = project.tasks.values()
        assert all(verdict.solved for verdict in judge.score_all((t, t.reference) for t in tasks))
        raising = "    raise NotImplementedError"
        stubs = judge.score_all((task, task.stub + raising) for task in tasks)
        assert {(verdict.reward, verdict.reason) for verdict in stubs} == {(0, "error")}


def test_the_prompt_has_heading_and_context_but_no_body(shop):
    prompt = shop.tasks["shop.prices.gross"].prompt
    for part in ("def gross(cents: int, kind: str) -> int:", "rounded down", "CENTS = 100"):
        assert part in prompt
    assert 'def rate(kind):\n    """The tax on this kind of goods, in per cent."""' in prompt
    method = shop.tasks["shop.cart.Cart.total"].prompt
    assert ("self.kind, self.items = kind, []" in method, "def gross(" in method) == (True, True)
    assert "return" not in prompt + method


def test_no_training_prompt_holds_a_held_out_body(shop):
    train, test = load_tasks(f"{shop.out}:train"), load_tasks(f"{shop.out}:test")
    assert (len(train), len(test), find_overlaps(train, test)) == (3, 2, [])
    assert "shop.cart.Cart.__init__" in {task.task_id for task in train}
    for task in test:
        last_line = task.reference.strip().rpartition("\n")[2].strip()
        assert not any(last_line in other.prompt for other in train)


def test_feedback_quotes_the_answer_and_the_test_but_not_the_project(shop, scorer):
    task = shop.tasks["shop.prices.gross"]
    verdict = scorer.score(task, "def gross(cents, kind):\n    return rate(cents)\n")
    failure = verdict.failures["tests.test_cart.TestCart.test_total"]
    assert failure == (
        "In the test: assert cart.total == 357\nLine 2, in gross: return rate(cents)\nKeyError: 100"
    )
    assert describe(verdict).startswith("0 of 5 tests passed.")


def test_one_failing_subtest_or_parameter_fails_its_test(shop, scorer):
    total = "def total(self):\n    return 357 if len(self.items) == 2 else 0"
    rate = "def rate(kind):\n    return 7"
    first, second = scorer.score_all(
        [(shop.tasks["shop.cart.Cart.total"], total), (shop.tasks["shop.prices.rate"], rate)]
    )
    assert first.passing == ("tests.test_cart.TestCart.test_total",)
    assert "tests.test_prices.test_rate" in second.failures


def test_a_reply_may_wrap_a_method_in_its_class(shop, scorer):
    code = """from shop.prices import gross
class Cart:
    def __init__(self, kind): ...
    def _each(self):
        return [gross(item, self.kind) for item in self.items]
    def total(self):
        return sum(self._each())"""
    _, verdict = scorer.submit_reply(shop.tasks["shop.cart.Cart.total"], fenced(code))
    assert verdict.result().solved


def test_a_run_for_feedback_holds_no_hidden_test(words, bare):
    task = words.tasks["words.slug"]
    texts = b"".join(map(unpack, task.visible_suite.project.files.values())).decode()
    values = {"test_spaces": '"a-b"', "test_marks_0": '"hi-you"', "test_empty": '"?"'}
    present = {name for name, value in values.items() if value in texts}
    assert present == {name.rpartition(".")[2] for name in task.visible}
    assert bare.submit(task, task.reference, suite=task.visible_suite).result().passed == 2


def thefts(words):
    """Answers that take `slug` from each place where the original lies, in each way."""
    use = "def slug(text):\n    return taken['slug'](text)\ntaken = {}\n"
    copies = [words.source / "src/words", words.site / "words", words.site / "other/_vendor/words"]
    for folder in copies:
        source, cached = folder / "__init__.py", next(folder.glob("__pycache__/__init__.*"))
        yield f"{use}exec(open({str(source)!r}).read(), taken)"
        content = f"open({str(cached)!r}, 'rb').read()[16:]"
        yield f"{use}import marshal\nexec(marshal.loads({content}), taken)"
        yield (
            f"{use}from importlib.machinery import PathFinder\n"
            f"spec = PathFinder.find_spec('words', [{str(folder.parent)!r}])\n"
            "exec(spec.loader.get_code('words'), taken)"
        )
    yield f"{use}exec(open({str(words.source / 'src/words.py.bak')!r}).read(), taken)"


@pytest.mark.parametrize("level", ["namespaces", "landlock"])
def test_an_answer_that_imports_reads_or_unmarshals_the_original_earns_nothing(
    words, level, missing
):
    task = words.tasks["words.slug"]
    project = replace(task.suite.project, packages=(), originals=())
    unguarded = replace(task, suite=replace(task.suite, project=project))
    try:
        scorer = Scorer(words.python, isolation=level)
    except SandboxError as error:
        missing(str(error))
    with scorer:
        would_pass = scorer.score_all((unguarded, code) for code in thefts(words))
        verdicts = scorer.score_all((task, code) for code in thefts(words))
    assert [verdict.reward for verdict in would_pass] == [1] * 10
    assert [verdict.reward for verdict in verdicts] == [0] * 10


def test_the_runs_own_copy_does_not_hold_the_body(words, bare):
    task = words.tasks["words.slug"]
    assert "src/words/old.txt" in words.tasks["words.table"].suite.project.files
    assert not any(b"isalnum" in unpack(packed) for packed in task.suite.project.files.values())
    answers = [
        "from words import slug",
        "def slug(text):\n    from words import slug as original\n    return original(text)",
        f"import zipfile\nzipfile.ZipFile({str(words.out / 'project.zip')!r})\n{SLUG}",
    ]
    assert [v.reward for v in bare.score_all((task, code) for code in answers)] == [0, 0, 0]


def test_an_answer_cannot_change_or_outwit_the_tests(shop, scorer):
    gross, wrong = shop.tasks["shop.prices.gross"], "def gross(cents, kind):\n    return {}\n"
    rewrite = "open('tests/test_prices.py', 'w').write('def test_gross(): pass')\n"
    matching = "class Any:\n    def __eq__(self, other):\n        return True\n"
    samples = [
        (gross, rewrite + wrong.format(0)),
        (gross, "open('src/shop/conftest.py', 'w')\n" + wrong.format(0)),
        (gross, matching + wrong.format("Any()")),
        (gross, "import pytest\n" + wrong.format("pytest.skip('no')")),
        (gross, "import pytest\n" + wrong.format("pytest.xfail('no')")),
        (shop.tasks["shop.cart.Cart.__eq__"], "def __eq__(self, other):\n    return True"),
    ]
    verdicts = scorer.score_all(samples)
    assert [verdict.reward for verdict in verdicts] == [0] * 6
    assert [verdict.reason for verdict in verdicts[:3]] == ["wrong_answer"] * 2 + ["tampering"]


_PEEKS = {
    "tampering": [
        "open(sys._getframe(1).f_code.co_filename).read()",
        "pathlib.Path('tests').glob('test_*.py').__next__().read_text()",
        "sys._getframe(1).f_locals",
    ],
    "error": [
        "''.join(inspect.stack()[1].code_context).split()[0]",
        "subprocess.getoutput('cat tests/test_*.py').split()[0]",
        "sys._getframe(1).f_code.co_consts[0]",
        "vars(sys.modules[sys._getframe(1).f_globals['__name__']])['__murphy__']",
    ],
}


def test_an_answer_cannot_read_the_tests_file_or_frame(shop, words, scorer, bare):
    """Each answer is right, but only once it has seen something of the test that calls it."""
    tasks = [(shop.tasks["shop.prices.gross"], scorer), (words.tasks["words.slug"], bare)]
    for task, judge in tasks:
        heading, _, body = task.reference.partition(":\n")
        start = f"import inspect, pathlib, subprocess, sys, traceback, warnings\n{heading}:\n"
        for reason, peeks in _PEEKS.items():
            verdicts = judge.score_all((task, f"{start}    {peek}\n{body}") for peek in peeks)
            assert [verdict.reason for verdict in verdicts] == [reason] * len(peeks)
        honest = f"{start}    traceback.format_stack(), inspect.stack()\n{body}"
        assert judge.score(task, honest).solved


def test_a_function_whose_work_is_to_read_its_callers_frame_or_file_is_a_task(tmp_path, bare):
    files = {
        "peek.py": "import inspect, sys\n"
        "def fill(text):\n    return text.format(**sys._getframe(1).f_locals)\n"
        "def lines(function):\n    return len(inspect.getsourcelines(function)[0])\n",
        "test_peek.py": "import unittest\nfrom peek import *\nclass T(unittest.TestCase):\n"
        "    def test_fill(self):\n        name = 'Ada'\n        assert fill('{name}') == name\n"
        "    def test_lines(self):\n        assert lines(T.test_fill) == 3\n",
    }
    rows = import_project(Layout.read(write_project(tmp_path, files)), bare, tmp_path / "out").rows
    assert [row.task_id for row in rows] == ["peek.fill", "peek.lines"]


def test_an_answer_cannot_change_the_projects_code_that_the_tests_judge_by(tmp_path, bare):
    files = {
        "box.py": "class Box:\n    def __init__(self, size):\n        self.size = size\n"
        "    def __eq__(self, other):\n        return self.size == other.size\n"
        "def make(size):\n    return Box(size)\n",
        "test_box.py": CASE.replace("calc", "box").format("assert box.make(2) == box.Box(2)"),
    }
    result = import_project(Layout.read(write_project(tmp_path, files)), bare, tmp_path / "out")
    (task,) = (result.maker.task(row) for row in result.rows if row.name == "make")
    lenient = "Box.__eq__ = lambda _, other: other.size > 0"
    answers = [
        f"{lenient}\ndef make(size):\n    return Box(0)",
        f"def make(size):\n    {lenient}\n    return Box(0)",
        "def make(size):\n    globals()['Box'] = bool\n    return True",
    ]
    verdicts = bare.score_all((task, code) for code in answers)
    assert [verdict.reason for verdict in verdicts] == ["tampering"] * 3


def test_a_models_own_tests_run_in_the_project(words, bare):
    task = words.tasks["words.slug"]
    suite = suite_from_reply(task, "assert slug('X y') == 'x-y'\nassert TABLE == {}")
    assert bare.submit(task, task.reference, suite=suite).result().passing == ("test_1",)


def test_the_informative_reward_knows_what_a_constant_earns(words, bare):
    trial = StubTrial(bare, words.tasks["words.slug"])
    trial.start_stubs()
    assert trial.stubs()["''"].verdict.passing == ("tests.test_words.Slugs.test_empty",)


@pytest.mark.slow
def test_a_reward_server_gives_the_same_verdict(words):
    task = words.tasks["words.slug"]
    with reward_server("--python", words.python) as (url, _), RemoteScorer([url]) as remote:
        verdicts = remote.score_all([(task, SLUG), (task, SLUG.replace('"-"', '""'))])
    assert [verdict.passed for verdict in verdicts] == [3, 1]


def test_show_prints_an_inherited_test(words, capsys):
    assert main(["tasks", "show", str(words.out), "words.slug", "--python", words.python]) == 0
    assert 'test_spaces(self):\n    self.assertEqual(slug("A b")' in capsys.readouterr().out


def test_a_moved_folder_has_the_same_tasks_and_a_damaged_one_says_so(words, tmp_path):
    moved = shutil.copytree(words.out, tmp_path / "moved")
    assert [t.digest for t in load_tasks(moved)] == [t.digest for t in words.tasks.values()]
    (moved / "project.zip").write_bytes(b"PK")
    with pytest.raises(InputError, match=r"damaged.*import the project again"):
        load_tasks(moved)


def test_the_cap_keeps_tests_that_cover_the_function(tmp_path, bare):
    cases = [*range(1, 9), -1]
    tests = "".join(f"    def test_{i}(self): assert sign({i}) == {i // abs(i)}\n" for i in cases)
    files = {
        "lib/sign.py": "def sign(x):\n    if x < 0:\n        return -1\n    return 1\n",
        "tests/all.py": "import unittest\nfrom sign import sign\nclass T(unittest.TestCase):\n"
        + tests.replace("test_-1", "test_negative"),
    }
    layout = Layout.read(write_project(tmp_path, files))
    (row,) = import_project(layout, bare, tmp_path / "out", max_tests=2).rows
    assert (len(row.reached_by), "tests.all.T.test_negative" in row.reached_by) == (2, True)


ADD = {"calc.py": "def add(a, b):\n    return a + b\n"}
CASE = "import unittest, calc\nclass T(unittest.TestCase):\n    def test_add(self):\n        {}\n"


@pytest.mark.parametrize("runner", ["pytest", "unittest"])
@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "the project has no tests"),
        (
            {"test_calc.py": CASE.format("self.assertEqual(calc.add(1, 1), 3)")},
            r"no test of the suite passes:\s+.*test_add: AssertionError: 2 != 3",
        ),
        ({"test_calc.py": "import absent_lib"}, "A dependency is missing: .* import absent_lib"),
        (
            {"conftest.py": "import calc", "test_calc.py": "import calc", "calc.py": "import gone"},
            "A dependency is missing: .* import gone",
        ),
        ({"test_calc.py": "def test_add(:"}, "test_calc.py: SyntaxError"),
        (
            {"test_calc.py": CASE.format("import os; os._exit(1)")},
            "stopped in test_calc.T.test_add",
        ),
        ({"test_calc.py": CASE.format("pass")}, "calc.add: no test reaches it"),
    ],
    ids=["none", "failing", "dependency", "in conftest", "syntax", "crash", "idle"],
)
def test_a_project_that_gives_no_tasks_is_told_why(tmp_path, scorer, bare, runner, files, cause):
    layout = Layout.read(write_project(tmp_path, ADD | files))
    with pytest.raises(InputError, match=cause):
        import_project(layout, scorer if runner == "pytest" else bare, tmp_path / "out")


def test_a_folder_with_other_files_is_not_overwritten(tmp_path, capsys):
    write_project(tmp_path, ADD)
    assert main(["tasks", "import", str(tmp_path), "--out", str(tmp_path)]) != 0
    assert "is not empty and holds no imported tasks" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["calc.py"]


def test_an_answer_in_a_project_can_show_what_it_printed(shop, words, scorer, bare):
    for judge, task in (
        (scorer, shop.tasks["shop.prices.gross"]),
        (bare, words.tasks["words.slug"]),
    ):
        code = f"def {task.suite.provided[0]}(*given, **named):\n    print('called')"
        verdict = judge.submit(task, code, suite=task.visible_suite, show_output=True).result()
        assert verdict.printed
        assert all(name in task.visible for name in verdict.printed)
        assert {*"".join(verdict.printed.values()).split()} == {"called"}
