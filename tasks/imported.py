"""A folder of imported tasks: one copy of the project, and a row for each function."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ..common.errors import InputError
from ..common.files import LOCK_FILE, read_text, write_json, write_jsonl, write_text, writing
from ..common.options import validated
from ..common.records import iter_records
from ..sandbox.project import Project, pack, pack_source, unpack, unpack_source
from .analysis.project_tests import TestCutter
from .analysis.python_suite import PythonSuite
from .task import Task

MANIFEST = "import.json"  # marks a folder of imported tasks, with ROWS
ROWS = "functions.jsonl"
MAX_BYTES = 128 << 20
ARCHIVE = "project.zip"
DROPPED = "dropped.jsonl"
_CARD = "README.md"


@dataclass(frozen=True)
class About:
    """A project's name, version and licence. The last may be empty."""

    name: str
    version: str
    license: str


class Manifest(BaseModel):
    """What all the tasks of one import share. `Project` explains most fields."""

    format: Literal[1] = 1
    about: About
    source: str  # where the project was, so that the sandbox can hide it
    python: str  # the runtime, for people
    runner: Literal["pytest", "unittest"]
    roots: tuple[str, ...]
    packages: tuple[str, ...]
    test_files: tuple[str, ...]
    options: tuple[str, ...]
    libraries: tuple[str, ...]
    left_out: dict[str, str]  # the files, classes and cases that did not pass, and why


class Row(BaseModel):
    """One function's task."""

    task_id: str
    split: str = "train"
    name: str
    module: str
    file: str
    first_line: int
    last_line: int
    prompt: str
    reference: str
    heading: str  # which a `completion` continues
    placeholder: str  # what stands in the function's place in a run's copy of its file
    reached_by: dict[str, str] = {}  # each test, with its file
    withheld: tuple[str, ...] = ()  # files with a copy of the body, which a run does not get


@dataclass(frozen=True)
class Dropped:
    """A function that did not become a task."""

    function: str
    reason: str
    detail: str = ""


class TaskMaker:
    """Makes the tasks of one import. They share the text of the files that they leave alone."""

    def __init__(self, manifest: Manifest, files: dict[str, str], folder: Path) -> None:
        """`files` are packed. `folder` is where the tasks are kept."""
        self.manifest, self._folder = manifest, str(folder.absolute())
        self.project = Project(
            files=files,
            roots=manifest.roots,
            packages=manifest.packages,
            test_files=manifest.test_files,
            options=manifest.options,
            libraries=manifest.libraries,
            originals=(manifest.source, self._folder),
        )
        self._cutter = TestCutter(self.project)

    def task(self, row: Row) -> Task:
        """Its copy of the project has neither the function's body nor any test but its own."""
        project = self._cutter.keeping(row.reached_by)
        lines = unpack_source(project.files[row.file]).split("\n")
        in_place = "".join(lines[row.first_line - 1 : row.last_line])
        if "".join(row.reference.split()) != "".join(in_place.split()):
            raise InputError(f"the reference of {row.task_id} is not at its place in {row.file}")
        lines[row.first_line - 1 : row.last_line] = [row.placeholder]
        files = {path: text for path, text in project.files.items() if path not in row.withheld}
        test_files = {*row.reached_by.values()}
        project = replace(
            project,
            files=files | {row.file: pack_source("\n".join(lines))},
            test_files=tuple(path for path in project.test_files if path in files),
            left_out=tuple(
                case for case in self.manifest.left_out if case.partition("::")[0] in test_files
            ),
            file=row.file,
            module=row.module,
            line=row.first_line,
        )
        return Task(
            task_id=row.task_id,
            prompt=row.prompt,
            suite=PythonSuite.of_project(project, self.manifest.runner, provided=(row.name,)),
            reference=row.reference,
            stub=row.heading,
            domains=(row.module,),
            origin=self._folder,
            metadata={"split": row.split, "function": row.task_id, "file": row.file},
        )


def is_imported(folder: Path) -> bool:
    """Whether `murphy tasks import` wrote this folder, or began to."""
    return (folder / ROWS).exists()


def read_imported(folder: Path) -> list[Task]:
    """The tasks of a folder that `write_imported` made."""
    try:
        manifest = validated(Manifest, json.loads(read_text(folder / MANIFEST)), MANIFEST)
        maker = TaskMaker(manifest, _read_archive(folder / ARCHIVE), folder)
        records = iter_records(folder / ROWS)
        return [maker.task(validated(Row, record.fields, record.where)) for record in records]
    except (ValueError, KeyError, OSError, zipfile.BadZipFile, zlib.error) as error:
        cause = f"{ARCHIVE} lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{folder}: the imported tasks are damaged ({cause}); import the project again"
        ) from None


def check_destination(folder: Path) -> None:
    """Refuse a folder in which an import would overwrite anything but an earlier one."""
    is_empty = folder.is_dir() and not {path.name for path in folder.iterdir()} - {LOCK_FILE}
    if folder.exists() and not is_empty and not is_imported(folder):
        raise InputError(f"{folder} is not empty and holds no imported tasks; choose another --out")


def write_imported(
    folder: Path, maker: TaskMaker, rows: Sequence[Row], dropped: Sequence[Dropped]
) -> None:
    """The manifest is written last, so that a folder that a kill left half done does not load."""
    (folder / MANIFEST).unlink(missing_ok=True)
    write_jsonl(folder / ROWS, (row.model_dump() for row in rows))
    write_jsonl(folder / DROPPED, map(asdict, dropped))
    with writing(folder / ARCHIVE):
        (folder / ARCHIVE).write_bytes(_archive(maker.project.files))
    write_text(folder / _CARD, _card(maker.manifest.about, len(rows)))
    write_json(folder / MANIFEST, maker.manifest.model_dump())


def _archive(files: Mapping[str, str]) -> bytes:
    """Without times, so that the same project gives the same bytes."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path, packed in files.items():
            archive.writestr(zipfile.ZipInfo(path), unpack(packed), zipfile.ZIP_DEFLATED)
    return content.getvalue()


def _read_archive(path: Path) -> dict[str, str]:
    with zipfile.ZipFile(path) as archive:
        if sum(item.file_size for item in archive.infolist()) > 2 * MAX_BYTES:
            raise InputError(f"{ARCHIVE} unpacks to more than {2 * MAX_BYTES >> 20} MiB")
        return {item.filename: pack(archive.read(item)) for item in archive.infolist()}


def _card(about: About, count: int) -> str:
    """A data set's card, from whose header `murphy export` takes the licence."""
    header = f"---\nlicense: {json.dumps(about.license)}\n---\n\n" if about.license else ""
    return (
        f"{header}# Tasks from {about.name} {about.version}\n\n"
        f"{count} functions of the project, each with tests of the project's that reach it, made "
        f"by `murphy tasks import`.\n{ARCHIVE} holds the project's code, under its own licence.\n"
    )
