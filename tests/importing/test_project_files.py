import pytest
from small_projects import SLUG, write_project

from murphy.common.errors import InputError
from murphy.importing.functions import Module, functions_of
from murphy.importing.layout import Layout
from murphy.importing.leaks import CopyFinder
from murphy.importing.settings import pytest_options
from murphy.sandbox.project import pack_source, unpack_source


@pytest.mark.parametrize(
    ("source", "imports", "module"),
    [
        ("one.py", "one", "one"),
        ("pkg/__init__.py", "pkg", "pkg"),
        ("src/one.py", "one", "one"),
        ("src/space/pkg/__init__.py", "space.pkg", "space.pkg"),
        ("lib/pkg/__init__.py", "pkg", "pkg"),
        ("packages/a/src/pkg/__init__.py", "pkg", "pkg"),
        ("app/redis.py", "app.redis, redis", "app.redis"),
    ],
)
def test_modules_are_named_as_the_tests_import_them(tmp_path, source, imports, module):
    files = {source: "", "tests/test_it.py": f"import {imports}"}
    assert Layout.read(write_project(tmp_path, files)).module_of(source) == module


def test_a_packages_own_folder_is_a_project(tmp_path):
    files = {"__init__.py": "", "tests/test_it.py": "import pkg"}
    layout = Layout.read(write_project(tmp_path / "pkg", files))
    assert (layout.project().packages, layout.test_files) == (("pkg",), ("pkg/tests/test_it.py",))


def test_copies_environments_and_links_out_are_not_read(tmp_path):
    kept = ["pkg/__init__.py", "pkg/build/__init__.py", "tests/data/a.bin"]
    others = [".git/HEAD", "build/lib/a.py", "pkg/__pycache__/a.pyc", "pkg/a.py~", "e/pyvenv.cfg"]
    folder = write_project(tmp_path / "project", dict.fromkeys(kept + others, ""))
    (tmp_path / "secret").write_text("")
    (folder / "out").symlink_to(tmp_path / "secret")
    (folder / "pkg/circle").symlink_to(folder)
    assert [path for path in Layout.read(folder).files if ".dist-info" not in path] == kept


def test_a_project_past_the_limit_is_refused_before_it_is_read(tmp_path):
    with (tmp_path / "weights.bin").open("wb") as file:
        file.truncate(1 << 34)
    with pytest.raises(InputError, match=r"128 MiB.*weights\.bin"):
        Layout.read(tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pytest.ini", "[pytest]\naddopts = -x -m 'not slow'  # quick\n  --cov=a"),
        ("setup.cfg", "\ufeff[tool:pytest]\r\naddopts = -n 4 -m 'not slow'\r\n"),
        ("tox.ini", '[tox]\nenvlist = py\n[pytest]\naddopts=\n  -ra\n  -m "not slow"'),
        ("pyproject.toml", "[tool.pytest.ini_options]\naddopts = ['--cov', '-m', 'not slow']"),
        ("pyproject.toml", "[tool.pytest]\naddopts = ['-mnot slow']"),
    ],
)
def test_only_options_that_choose_tests_are_kept(name, text):
    assert pytest_options({name: text.encode()})[:5] == ("-c", name, "-m", "not slow", "-o")


def test_a_broken_configuration_is_named():
    with pytest.raises(InputError, match=r"pyproject\.toml cannot be read"):
        pytest_options({"pyproject.toml": b"[tool"})


def test_source_keeps_its_declared_encoding():
    text = "# coding: latin-1\nx = 'é'\n"
    assert unpack_source(pack_source(text)) == text


def test_functions_of_one_name_get_different_ids():
    text = """
class A:
    @property
    def x(self): return 1
    @x.setter
    def x(self, value): pass
@overload
def f(): ...
try:
    def f():
        def inner(): pass
except ImportError:
    def f(): return 2
"""
    names = [function.name for function in functions_of(Module("m.py", "m", text))]
    assert names == ["m.A.x", "m.A.x.setter", "m.f", "m.f.2"]


def test_a_copy_of_a_body_is_found_however_it_is_indented():
    files = {"m.py": SLUG, "needed.py": SLUG.replace("    ", "\t"), "notes.md": SLUG, "n.py": ""}
    finder = CopyFinder(
        {path: text.encode() for path, text in files.items()}, {"m.py", "needed.py"}
    )
    assert finder.copies(*functions_of(Module("m.py", "m", SLUG))) == (["notes.md"], ["needed.py"])
