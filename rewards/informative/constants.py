"""Chooses the constants that are worth trying as stubs, since they may pass the most tests.

They are the values and exceptions that the tests expect, the commonest first. Where a test computes
its value, or checks only a property of the result, the reference's own result stands in for it.
"""

import hashlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from ...sandbox.job import Output
from ...sandbox.outputs import check_output
from ...sandbox.suite import Case, ProgramSuite
from ...tasks.analysis.examples.pairs import RAISE, IOPair
from ...tasks.analysis.examples.reading import MAX_CASE_CHARACTERS

# A loose check may pass with a value that no test expects: `os.path.exists(0)` is true.
USUAL_CONSTANTS = ("True", "0", "''", "[]", f"{RAISE}(ValueError)")
_MAX_OUTPUTS = 64  # of a program's, that are compared with all the others


def commonest(wanted: Mapping[str, Collection[str]], shown: Collection[str]) -> list[str]:
    """The constants that each test wants, with those first that the most hidden tests want."""
    by_all, by_hidden = Counter[str](), Counter[str]()
    for test, constants in wanted.items():
        distinct = list(dict.fromkeys(constants))
        by_all.update(distinct)
        by_hidden.update(() if test in shown else distinct)
    return sorted(by_all, key=lambda constant: (-by_hidden[constant], -by_all[constant]))


def commonest_by_function(examples: Sequence[IOPair]) -> dict[str, str]:
    """For each function or method, the constant that most of its examples expect."""
    counts: dict[str, Counter[str]] = {}
    for example in examples:
        counts.setdefault(example.function, Counter())[example.constant] += 1
    return {function: count.most_common(1)[0][0] for function, count in counts.items()}


def passed_by_outputs(suite: ProgramSuite, shown: Collection[str]) -> dict[str, list[str]]:
    """The cases that a program passes by giving one of the expected outputs for every input.

    Outputs are judged on the host, so this needs no run unless the suite has a checker.
    """
    output_of = {case.name: case.output for case in suite.cases}
    long_outputs: set[str] = set()
    cases_of: dict[str, list[str]] = {}
    for name, output in output_of.items():
        if len(output) > MAX_CASE_CHARACTERS:  # only an equal output is taken to match it
            words = " ".join(output.split()).encode(errors="replace")
            output = output_of[name] = hashlib.sha256(words).hexdigest()
            long_outputs.add(output)
        cases_of.setdefault(output, []).append(name)
    short_outputs = [output for output in cases_of if output not in long_outputs]
    passing: dict[str, list[str]] = {}
    wanted = {name: [output] for name, output in output_of.items()}
    for given in commonest(wanted, shown)[:_MAX_OUTPUTS]:
        if given in long_outputs:
            passing[given] = cases_of[given]
        else:
            matched = (output for output in short_outputs if _matches(suite, given, output))
            passing[given] = [name for output in matched for name in cases_of[output]]
    return passing


def _matches(suite: ProgramSuite, given: str, expected: str) -> bool:
    """Whether a program that prints or returns `given` passes a case that expects the other."""
    if suite.function:
        output = Output(exit_code=0, stdout="", stderr="", notes=f'{{"returned": {given}}}')
    else:
        output = Output(exit_code=0, stdout=given, stderr="", notes="{}")
    return check_output(suite, Case(name="", input="", output=expected), output) is None
