import ast
import graphlib
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import MURPHY, ROOT

LAYERS = [
    "common",
    "sandbox",
    "tasks",
    "rewards",
    "importing",
    "environments",
    "models",
    "rollout",
    "evaluation",
    "reports",
    "train",
    "scripts",
]

# The layers with those subfolders that have a place of their own. Each may import from the earlier.
ORDER = """
    common sandbox.guest sandbox tasks rewards importing environments models rollout.samplers
    rollout evaluation reports reports.viewer train.algorithms train.config train.engine
    train.planning train.run train.export train.experiments train scripts
""".split()  # noqa: SIM905
SOURCE = [path for layer in LAYERS for path in sorted((ROOT / layer).rglob("*.py"))]


def imports(path):
    return [
        node
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
    ]


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts)


def own_imports(path):
    """The project's modules, or names in them, that a file imports. They must be relative."""
    for node in imports(path):
        if getattr(node, "level", 0):
            base = module_of(path).split(".")[: -node.level] + (
                [node.module] if node.module else []
            )
            yield from (".".join([*base, alias.name]) for alias in node.names)
        else:
            assert "murphy" not in (getattr(node, "module", None) or node.names[0].name), path


def place_of(module):
    """The innermost entry of ORDER that holds it."""
    holders = [name for name in ORDER if f"{module}.".startswith(f"{name}.")]
    return ORDER.index(max(holders, key=len))


def test_a_folder_imports_only_from_those_above_it():
    for path in SOURCE:
        for imported in own_imports(path):
            assert place_of(imported) <= place_of(module_of(path)), f"{path} imports {imported}"


def test_no_modules_import_each_other_in_a_circle():
    modules = {module_of(path): path for path in SOURCE if path.name != "__init__.py"}
    graph = {
        name: {part for item in own_imports(path) for part in (item, item.rpartition(".")[0])}
        for name, path in modules.items()
    }
    assert set(modules) <= set(graphlib.TopologicalSorter(graph).static_order())


def test_the_engine_knows_no_trees_tasks_or_verdicts():
    for path in (ROOT / "train" / "engine").glob("*.py"):
        allowed = ("common.", "models.", "train.engine.")
        allowed += ("train.algorithms.example.", "train.algorithms.loss.")
        allowed += ("rollout.samplers.base.Sampler",)  # which takes weights and token ids alone
        assert [name for name in own_imports(path) if not name.startswith(allowed)] == [], path


def test_only_commands_print():
    # The console is what commands print with, and a private server answers its parent on stdout.
    allowed = ("scripts.", "sandbox.guest.", "common.console", "rewards.server.serving")
    for path in SOURCE:
        calls = [
            node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Call)
        ]
        prints = [call for call in calls if getattr(call.func, "id", "") in ("print", "say_each")]
        says = "common.console.say" in own_imports(path)
        assert module_of(path).startswith(allowed) or not (prints or says), path


def test_tests_mirror_the_source():
    folders = {path.parent.relative_to(ROOT / "tests") for path in ROOT.glob("tests/**/test_*.py")}
    assert [name for name in folders if not (ROOT / name).is_dir()] == [Path("released")]


def test_guest_code_is_python_3_10_and_standard_library_only():
    """pytest and numpy are imported only for suites that use them."""
    for path in (ROOT / "sandbox" / "guest").rglob("*.py"):
        ast.parse(path.read_text(), feature_version=(3, 10))
        for node in imports(path):
            assert getattr(node, "level", 0) <= len(path.relative_to(ROOT / "sandbox").parts) - 1
            names = (
                []
                if getattr(node, "level", 0)
                else [getattr(node, "module", None) or node.names[0].name]
            )
            assert all(
                name.partition(".")[0] in {*sys.stdlib_module_names, "pytest", "numpy"}
                for name in names
            ), path


def test_scoring_and_comparing_import_without_torch():
    modules = ", ".join(
        f"murphy.scripts.{name}"
        for name in ("score", "serve", "check", "compare", "view", "eval", "solve", "doctor")
    )
    subprocess.run(
        [sys.executable, "-P", "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"],
        check=True,
    )


@pytest.mark.slow
def test_a_users_own_modules_shadow_nothing(tmp_path):
    for name in ("train", "rewards", "sandbox"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    command = [MURPHY[0], *MURPHY[2:], "check", "--tasks", "starter:test", "--repeats", "1"]
    assert (
        "15 of 15 references pass"
        in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    )


@pytest.mark.slow
def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    folders = [*LAYERS, "configs", "entry"]
    for name in folders:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    files = {
        path.relative_to(tmp_path)
        for name in folders
        for path in (tmp_path / name).rglob("*")
        if path.is_file()
    }
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "."],
        cwd=tmp_path,
        check=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == {
            f"murphy/{path}".replace("/entry/", "/") for path in files
        }


def test_help_imports_no_library():
    script = "import sys, murphy.scripts.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", script], text=True).split()
    assert not {"numpy", "pydantic", "httpx", "rich", "torch"}.intersection(loaded)
