"""The JSON that the page reads. Every route takes `run`, for a folder that holds several."""

import json
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Response

from ...common.errors import InputError
from ...evaluation.runs import RunFolder
from ...rollout.tree import Node
from . import evaluations
from .folder import look_into
from .overview import Findings, overview
from .prompt_text import completion_spans, prompt_text
from .task_history import task_history, task_rows
from .tree_index import TreeIndex

PAGE_SIZE = 50
_NO_TREE = "This tree is not in the run. A resumed run may have dropped its step."
_Page = Annotated[int, Query(ge=0)]
_Id = Annotated[str, Query(alias="id")]


class Routes:
    """Answers the page's requests about some folders. Each method is one route."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders
        self._index = cache(TreeIndex)
        self._findings = cache(Findings)

    def router(self) -> APIRouter:
        """The routes, under /api."""
        router = APIRouter(prefix="/api")
        for path, route in {
            "/folder": self.folder,
            "/overview": self.overview,
            "/findings": self.findings,
            "/trees": self.trees,
            "/trees/{step}/{number}": self.tree,
            "/trees/{step}/{number}/{node}/prompt": self.prompt,
            "/trees/{step}/{number}/{node}/completion": self.completion,
            "/tasks": self.tasks,
            "/task": self.task,
            "/scores": self.scores,
            "/evaluation": self.evaluation,
            "/evaluation/episodes": self.episodes,
            "/evaluation/difference": self.difference,
        }.items():
            router.add_api_route(path, route)
        return router

    def folder(self, run: str = "") -> Response:
        """The runs and evaluations that there are, and which run is meant, if any."""
        contents = look_into(self._folders)
        entries, problems = evaluations.catalogue(contents.evaluations)
        meant = run or contents.main_run
        if run and run not in contents.runs:
            problems.append(f"There is no run {run} in {contents.name}.")
        return _json(
            name=contents.name,
            run=meant if meant in contents.runs else None,
            runs=list(contents.runs),
            evaluations=[entry | {"run": contents.owners.get(entry["id"])} for entry in entries],
            problems=problems,
        )

    def overview(self, run: str = "") -> Response:
        """A run's settings and curves."""
        return _json(**overview(self._run(run)))

    def findings(self, run: str = "") -> Response:
        """A run's diagnosis, or `pending` while it is first made."""
        return _json(**self._findings(self._run(run)).latest())

    def trees(
        self,
        run: str = "",
        step: int | None = None,
        task: str = "",
        outcome: str = "",
        page: _Page = 0,
    ) -> Response:
        """A page of the trees that match the filters."""
        folder = self._run(run)
        found = self._index(folder).search(
            step=step, task=task.strip(), outcome=outcome, offset=page * PAGE_SIZE, limit=PAGE_SIZE
        )
        return _json(**found, run=folder.path.name, page_size=PAGE_SIZE)

    def tree(self, step: int, number: int, run: str = "") -> Response:
        """One tree, by its step and its place in that step."""
        if (found := self._index(self._run(run)).tree(step, number)) is None:
            raise HTTPException(404, _NO_TREE)
        return _json(**found)

    def prompt(self, step: int, number: int, node: str, run: str = "") -> Response:
        """A node's exact prompt as `text`, or the `problem` that stands in its way."""
        return _decoded(prompt_text, self._run(run), step, number, node)

    def completion(self, step: int, number: int, node: str, run: str = "") -> Response:
        """Like `prompt`, for its completion, whose `text` is a list of spans."""
        return _decoded(completion_spans, self._run(run), step, number, node)

    def tasks(self, run: str = "", find: str = "", show: str = "", page: _Page = 0) -> Response:
        """A page of the tasks that a run has drawn."""
        indexed = self._index(self._run(run)).snapshot()
        rows = task_rows(indexed.entries, find=find.strip(), kind=show)
        return _json(
            tasks=[vars(row) for row in rows[page * PAGE_SIZE : (page + 1) * PAGE_SIZE]],
            matches=len(rows),
            pending=indexed.pending,
            problems=indexed.problems,
        )

    def task(self, task_id: _Id = "", run: str = "") -> Response:
        """A task in a run's trees, in that run's evaluations, and in those of `murphy eval`."""
        contents = look_into(self._folders)
        owner = run or contents.main_run
        read = evaluations.outlines(contents.evaluations_of(owner, None))
        found: dict[str, Any] = {"trees": []}
        if owner in contents.runs:
            indexed = self._index(contents.runs[owner]).snapshot()
            found = task_history(indexed.entries, task_id)
            read.pending += indexed.pending
            read.problems += indexed.problems
        trails = ((name, one["trails"].get(task_id)) for name, one in read.by_id.items())
        evaluated = [{"id": name, "episodes": episodes} for name, episodes in trails if episodes]
        return _json(**found, evaluations=evaluated, pending=read.pending, problems=read.problems)

    def scores(self, run: str = "") -> Response:
        """Of the named run's own evaluations; else of the main run's and of `murphy eval`'s."""
        contents = look_into(self._folders)
        owners = [run] if run else [contents.main_run, None]
        read = evaluations.outlines(contents.evaluations_of(*owners))
        scores = [one | {"id": name, "trails": None} for name, one in read.by_id.items()]
        return _json(scores=scores, pending=read.pending, problems=read.problems)

    def evaluation(self, name: _Id) -> Response:
        """An outline, with its trails as pairs: JavaScript reorders ids that are numbers."""
        outline = evaluations.outline(self._evaluation(name))
        return _json(**outline | {"trails": list(outline["trails"].items())})

    def episodes(self, name: _Id, task: str) -> Response:
        """One task's attempts in one evaluation."""
        return _json(episodes=evaluations.episodes_of(self._evaluation(name), task))

    def difference(self, a: str, b: str, iteration: Annotated[int, Query(ge=1)]) -> Response:
        """The paired test between two evaluations."""
        return _json(**evaluations.difference(self._evaluation(a), self._evaluation(b), iteration))

    def _run(self, name: str) -> RunFolder:
        contents = look_into(self._folders)
        if (run := contents.runs.get(name or contents.main_run or "")) is None:
            raise HTTPException(404, f"Name one of these runs: {', '.join(contents.runs)}.")
        return run

    def _evaluation(self, name: str) -> Path:
        contents = look_into(self._folders)
        if name not in contents.evaluations:
            raise HTTPException(404, f"There is no evaluation {name} in {contents.name}.")
        return contents.evaluations[name]


def _decoded(
    decode: Callable[[RunFolder, Node], object], run: RunFolder, step: int, number: int, node: str
) -> Response:
    tree = run.read_tree(step, number)
    found = next((one for one in tree.nodes if one.id == node), None) if tree else None
    if found is None:
        raise HTTPException(404, _NO_TREE)
    try:
        return _json(text=decode(run, found))
    except InputError as error:
        return _json(problem=str(error))


def _json(**fields: object) -> Response:
    """ASCII only, because model output may hold lone surrogates."""
    return Response(json.dumps(fields), media_type="application/json")
