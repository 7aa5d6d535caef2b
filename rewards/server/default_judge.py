"""Chooses the judge of a submission that names none.

A request has no prompt and no reference to try, so `auto` goes by its tests and its task's imports,
and never by the answer. What a task's other fields would tell is read from the tests.
"""

from ...common.errors import InputError
from ...sandbox.job import Judge
from ...tasks.analysis.sealing import can_seal_without_prompt
from .limits import MAX_TEST_TOKENS, has_too_many_tokens
from .wire import Submission


def judges_of(submissions: list[Submission], default: str) -> list[Judge]:
    """Each submission's judge. `default` is the server's `--judge`."""
    decided: dict[tuple[str, ...], Judge] = {}  # a batch is often many answers to one task
    judges: list[Judge] = []
    for item in submissions:
        judge = item.judge or default
        if judge != "sealed" and judge != "shared":
            key = (item.tests.digest, item.preamble, item.helpers, *item.imports)
            if key not in decided:
                decided[key] = _auto(item)
            judge = decided[key]
        judges.append(judge)
    return judges


def _auto(item: Submission) -> Judge:
    suite = item.tests
    if suite.judged_on_host:
        return "sealed"
    if suite.project:
        return "shared"
    if has_too_many_tokens(suite.code):
        raise InputError(
            f"the tests have more than {MAX_TEST_TOKENS:,} tokens, too many for the server to "
            "choose their judge; name the `judge`, sealed or shared"
        )
    return "sealed" if can_seal_without_prompt(item.task(), item.imports) else "shared"
