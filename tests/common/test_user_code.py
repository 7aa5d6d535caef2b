import functools
import subprocess
import sys

import pytest

from murphy.common.errors import InputError
from murphy.common.user_code import code_digest, is_same_code, load_named

SOURCE = """
import functools
LIMIT = 3
WEIGHTS = {"a": 1, "b": {"x", "y", "z"}}
def helper(x):
    return x + LIMIT
@functools.cache
def cached(x):
    return x * 5
class Base:
    def scale(self): return 7
class Idea(Base):
    def __init__(self, size=2):
        self.size = size
    @property
    def width(self):
        return 11
    def __call__(self, x):
        return [helper(item) * WEIGHTS["a"] * cached(x) for item in x if item in {"p", "q"}]
def unrelated(): return 0
"""


def digest(tmp_path, source):
    path = tmp_path / f"idea{len(list(tmp_path.iterdir())) or ''}.py"  # its name does not count
    path.write_text(source)
    return code_digest(load_named(f"{path}:Idea", "loss")(), fresh=True)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("LIMIT = 3", "LIMIT = 4"),
        ("x + LIMIT", "x - LIMIT"),
        ('"a": 1', '"a": 2'),
        ("x * 5", "x * 6"),
        ("return 7", "return 8"),
        ("return 11", "return 12"),
        ("size=2", "size=3"),
        ('"q"', '"r"'),
    ],
)
def test_whatever_the_code_reaches_changes_its_digest(tmp_path, old, new):
    assert digest(tmp_path, SOURCE) != digest(tmp_path, SOURCE.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("return 0", "return 1"),
        ("LIMIT = 3", "\n\n# why\nLIMIT = 3  # so"),
        ("def helper(x):", 'def helper(x):\n    """Adds."""'),
        ("class Base:", 'class Base:\n    """A base."""'),
    ],
)
def test_comments_and_unrelated_code_do_not(tmp_path, old, new):
    assert digest(tmp_path, SOURCE) == digest(tmp_path, SOURCE.replace(old, new))


def test_the_digest_is_the_same_in_another_process(tmp_path):
    expected = digest(tmp_path, SOURCE)
    program = (
        "from murphy.common.user_code import *; "
        f"print(code_digest(load_named('{tmp_path}/idea.py:Idea', '')(), fresh=True))"
    )
    assert (
        subprocess.check_output([sys.executable, "-P", "-c", program], text=True) == expected + "\n"
    )


def test_closures_and_partials_count_but_logs_and_counters_do_not():
    def make(weight):
        calls, count = [], 0

        def reward(task, node, extra=0):
            nonlocal count
            count += 1
            calls.append(node)
            return weight + extra

        return reward

    used = make(1)
    used(None, None)
    assert code_digest(used) == code_digest(make(1)) != code_digest(make(2))
    assert len({code_digest(functools.partial(used, extra=[n])) for n in (1, 1, 2)}) == 2


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("idea.py", "not of the form"),
        ("nowhere.py:Idea", "cannot load nowhere.py"),
        ("idea.py:Other", "idea.py has no Other"),
        ("broken.py:Idea", "ZeroDivisionError"),
    ],
)
def test_what_cannot_be_loaded_is_named(tmp_path, monkeypatch, spec, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "idea.py").write_text(SOURCE)
    (tmp_path / "broken.py").write_text("1 / 0")
    with pytest.raises(InputError, match=f"loss: .*{message}"):
        load_named(spec, "loss")


HELPERS = {
    "own_helpers.py": "from own_package import limits\ndef score(x):\n    return x + limits.MOST\n",
    "own_package/__init__.py": "",
    "own_package/limits.py": "from .base import ONE\nMOST = 3 * ONE\n",
    "own_package/base.py": '"""Units."""\nONE = 1\n',
}


@pytest.mark.parametrize(
    "source",
    [
        "import own_helpers\ndef reward(x):\n    return own_helpers.score(x)",
        "from own_helpers import score\ndef reward(x):\n    return score(x)",
        "import own_package.limits\ndef reward(x):\n    return own_package.limits.MOST",
        "def reward(x):\n    import own_helpers as h\n    return h.score(x)",
        "def reward(x):\n    from own_package import limits\n    return limits.MOST",
    ],
)
def test_a_change_in_another_module_of_the_users_is_noticed(tmp_path, monkeypatch, source):
    (tmp_path / "own_package").mkdir()
    (tmp_path / "idea.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def digest_with(old="", new=""):
        for name, text in HELPERS.items():
            (tmp_path / name).write_text(text.replace(old, new))
        try:
            return code_digest(load_named(f"{tmp_path}/idea.py:reward", "reward_funcs"))
        finally:
            for name in [name for name in sys.modules if name.startswith("own_")]:
                del sys.modules[name]

    first = digest_with()
    assert digest_with("Units.", "Other words.") == digest_with("= 1", "= (1)  # so") == first
    assert not is_same_code(first, digest_with("ONE = 1", "ONE = 2"))


def test_code_without_source_counts_too():
    def digest_of(source):
        names = {"__name__": "__main__"}
        exec(source, names)
        return code_digest(names["reward"])

    source = "LIMIT = 1\ndef reward(x): return [LIMIT + 2 for _ in x]"
    changed = [source, source, source.replace("1", "3"), source.replace("+", "-")]
    assert len({*map(digest_of, changed)}) == 3
    assert code_digest(lambda x: x + 1) != code_digest(lambda x: x + 2)


def test_a_scripts_other_variables_do_not_count_where_a_name_is_alike(tmp_path):
    source = "task = size = 1\nclass Idea:\n    def __call__(self, task): return task.size"
    assert digest(tmp_path, source) == digest(tmp_path, source.replace("1", "2"))


def test_a_digest_of_the_older_kind_is_accepted_and_nothing_else_is(tmp_path):
    now, changed = digest(tmp_path, SOURCE), digest(tmp_path, SOURCE.replace("7", "8"))
    older = "0123456789abcdef"
    assert is_same_code(f"{older}+{older} {now}", f"{changed} {now}")
    for stored in (changed, "", f"{older} {older}", f"Other(size=1) {older}"):
        assert not is_same_code(stored, now)
