import ast
import shutil
import subprocess
import sys
import zipfile

from helpers import MURPHY, ROOT

LAYERS = [
    "common",
    "sandbox",
    "tasks",
    "rewards",
    "rollout",
    "evaluation",
    "reports",
    "train",
    "scripts",
]


def imports(path):
    return [
        node
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
    ]


def test_a_folder_imports_only_from_those_above_it():
    for index, layer in enumerate(LAYERS):
        for path in (ROOT / layer).glob("*.py"):
            outside = {
                node.module.partition(".")[0]
                for node in imports(path)
                if getattr(node, "level", 0) == 2
            }
            assert outside <= set(LAYERS[:index]), path


def test_guest_code_is_python_3_10_and_standard_library_only():
    for path in (ROOT / "sandbox" / "guest").glob("*.py"):
        ast.parse(path.read_text(), feature_version=(3, 10))
        for node in imports(path):
            assert getattr(node, "level", 0) <= 1, path
            names = (
                []
                if getattr(node, "level", 0)
                else [getattr(node, "module", None) or node.names[0].name]
            )
            assert all(
                name.partition(".")[0] in {*sys.stdlib_module_names, "pytest"} for name in names
            ), path


def test_scoring_and_comparing_import_without_torch():
    modules = ", ".join(
        f"murphy.scripts.{name}"
        for name in ("score", "serve", "check", "compare", "view", "eval", "doctor")
    )
    subprocess.run(
        [sys.executable, "-P", "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"],
        check=True,
    )


def test_a_users_own_modules_shadow_nothing(tmp_path):
    for name in ("train", "rewards", "sandbox"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    command = [MURPHY[0], *MURPHY[2:], "check", "--tasks", "starter:test", "--repeats", "1"]
    assert (
        "15 of 15 references pass"
        in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    )


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    folders = [*LAYERS, "configs"]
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
            f"murphy/{path}" for path in files
        }


def test_help_imports_no_library():
    script = "import sys, murphy.scripts.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", script], text=True).split()
    assert not {"numpy", "pydantic", "httpx", "rich", "torch"}.intersection(loaded)
