"""Builds BigCodeBench's pinned Python 3.10 runtime, and finds it afterwards."""

import logging
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from ..common.cache import cache_folder
from ..common.errors import InputError, MurphyError
from ..common.files import write_text, writing

logger = logging.getLogger(__name__)

_LOCK = Path(__file__).resolve().parent / "data" / "bigcodebench.lock.txt"
_STARTED = ".murphy-environment"
_NLTK_DATA = (
    "corpora/stopwords",
    "corpora/words",
    "tokenizers/punkt",
    "taggers/averaged_perceptron_tagger",
    "sentiment/vader_lexicon",
)
_VERIFY = """
import matplotlib.pyplot, nltk, pandas, sklearn
from nltk.sentiment import SentimentIntensityAnalyzer
words = nltk.corpus.stopwords.words("english")[0], nltk.corpus.words.words()[0]
nltk.pos_tag(nltk.word_tokenize(" ".join(words)))
SentimentIntensityAnalyzer()
"""
_DOWNLOAD = """
import nltk, socket, sys
socket.setdefaulttimeout(30)
assert nltk.download(sys.argv[2:], sys.argv[1], raise_on_error=True)
"""


def built_python() -> Path | None:
    """The interpreter that `murphy env build` made last, if it is still there."""
    pointer = cache_folder() / "bigcodebench-python"
    python = Path(pointer.read_text().strip()) if pointer.exists() else None
    return python if python and python.exists() else None


def default_python() -> str:
    """The runtime when none is named: MURPHY_PYTHON, the built one, or this Python."""
    return os.environ.get("MURPHY_PYTHON") or str(built_python() or sys.executable)


def build_bigcodebench(
    path: Path | None = None,
    nltk_data: Path | None = None,
    say: Callable[[str], None] = logger.info,
) -> Path:
    """Build the runtime, make it the default, and return its interpreter.

    Each step skips what is there, so an interrupted build continues. `say` is told of each step.
    """
    root = (path or cache_folder() / "environments" / "bigcodebench").expanduser().absolute()
    python = root / "bin" / "python"
    if nltk_data and not nltk_data.exists():
        raise InputError(f"--nltk-data: {nltk_data} does not exist")
    started = root.with_name(f".{root.name}{_STARTED}")
    is_occupied = root.exists() and (not root.is_dir() or any(root.iterdir()))
    if is_occupied and not started.exists():
        raise InputError(f"{root} is not empty and was not made by murphy; choose another --path")
    root.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{started}.lock"):
        started.touch()
        if not python.exists():
            say(f"Creating Python 3.10 at {root}")
            _create(root)
        say("Installing the pinned libraries (2.7 GB)")
        # Compiled ahead, because the sandbox sees the runtime read-only.
        options = ("--no-deps", "--compile-bytecode", "--quiet")
        _run(_uv(), "pip", "install", "--python", python, *options, "-r", _LOCK)
        if not _works(python):
            say("Installing NLTK's data")
            with writing(root):
                _install_nltk_data(root, nltk_data)
            _run(python, "-I", "-c", _VERIFY)
    write_text(cache_folder() / "bigcodebench-python", f"{python}\n")
    return python


def _uv() -> str:
    from uv import find_uv_bin

    return find_uv_bin()


def _conda() -> list[str]:
    """The start of a command that creates a conda environment; empty without a conda tool."""
    for name in ("micromamba", "mamba", "conda"):
        if tool := shutil.which(name):
            channel = ["--override-channels", "--channel", "conda-forge"]
            return [tool, "create", "--yes", "--quiet", *channel]
    return []


def _run(*command: str | Path) -> None:
    finished = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if finished.returncode:
        step = f"{Path(command[0]).name} {command[1]}"
        output = (finished.stderr.strip() or finished.stdout.strip())[-800:]
        raise MurphyError(f"{step} failed; the same command continues from here:\n{output}")


def _works(python: Path) -> bool:
    """Whether the libraries import and NLTK finds its data."""
    if not (python.parent.parent / "nltk_data").exists():
        return False
    return subprocess.run([python, "-I", "-c", _VERIFY], capture_output=True).returncode == 0


def _create(root: Path) -> None:
    """An empty Python 3.10, from conda-forge if there is a conda tool, else from uv."""
    if root.exists() and not any(root.iterdir()):
        root.rmdir()
    if conda := _conda():
        _run(*conda, "--prefix", root, "python=3.10")
    else:
        _run(_uv(), "venv", "--quiet", "--allow-existing", "--python", "3.10", root)


def _install_nltk_data(root: Path, source: Path | None) -> None:
    """From the user's copy, else from NLTK's own server, else from conda-forge."""
    target = root / "nltk_data"
    with tempfile.TemporaryDirectory(dir=root) as name:
        scratch = Path(name)
        if source and source.is_file():
            try:
                with tarfile.open(source) as archive:
                    archive.extractall(scratch, filter="data")
            except tarfile.TarError as error:
                raise InputError(
                    f"--nltk-data: {source} is not a readable tar archive ({error})"
                ) from None
        elif source is None:
            _download_nltk_data(root / "bin" / "python", scratch)
        found_in = source if source and source.is_dir() else scratch
        for item in _NLTK_DATA:
            _copy_nltk_item(found_in, item, target / item)


def _download_nltk_data(python: Path, folder: Path) -> None:
    try:
        _run(python, "-I", "-c", _DOWNLOAD, folder, *(Path(item).name for item in _NLTK_DATA))
    except MurphyError:
        if not _conda():
            raise MurphyError("cannot download NLTK's data; pass a copy with --nltk-data") from None
        _run(*_conda(), "--prefix", folder / "conda", "--no-deps", "nltk_data")


def _copy_nltk_item(source: Path, item: str, target: Path) -> None:
    """Find one data set anywhere under `source`, as a folder or a zip file."""
    folder = next(source.glob(f"**/{item}"), None)
    archive = next(source.glob(f"**/{item}.zip"), None)
    target.parent.mkdir(parents=True, exist_ok=True)
    if folder:
        shutil.copytree(folder, target, dirs_exist_ok=True)
    elif archive:
        with zipfile.ZipFile(archive) as contents:
            contents.extractall(target.parent)
    else:
        raise InputError(f"NLTK's {item} is missing from {source}")
    if item.startswith("sentiment/"):  # NLTK opens this one by the archive's name
        shutil.make_archive(str(target), "zip", target.parent, target.name)
