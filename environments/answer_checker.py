"""A program that compares final answers with math-verify: one JSON line in, and one line out.

A model's formula can take sympy any time and any memory, so it is read here, in a process that
the kernel ends when one comparison has had its CPU time. Formulas are read as LaTeX alone.
"""

import json
import logging
import re
import resource
import signal
import sys
from typing import Any

CPU_SECONDS = 5  # for one comparison. Unlike time on the clock, it does not depend on the load.
_MEMORY = 2 << 30
_NUMBER_OR_NAME = re.compile(r"[-+]?[\d.]+(?:[eE][-+]?\d+)?(?:/\d+)?|[A-Za-z]\w*")
_WORDS = re.compile(r"[A-Za-z]{3,}(?: [A-Za-z]+)*|(?i:no)")
_AMOUNT = re.compile(r"(\\?\$?-?[\d,.]*\d) +([A-Za-z]{3,}(?: [A-Za-z]+)*)")  # as in "72 clips"
_NO_UNIT = re.compile(r"\b(?:or|and|not|hundred|thousand|\w+illion|dozen|percent|squared|cubed)\b")
_SCIENTIFIC = re.compile(r"(-?[\d.]+)[eE]([-+]?\d+)")
_SMALL = re.compile(r"-?0?\.(0+)\d+")
_THOUSANDS_GAP = re.compile(r"(?<=\d) (?=\d{3}(?!\d))")
_TWO_NUMBERS = re.compile(r"(?<![\w^}])\d+ +\d|\d[^{}]*\\(?:text|mbox)\w*\{[^{}^]*\d")


def is_same(expected: str, given: str | None) -> bool:
    """Whether the two mean the same. Without `given`, whether `expected` can be read at all."""
    from math_verify import verify

    expected = _in_ascii(expected)
    parsed = _parsed(expected)
    if given is None:
        return bool(parsed)
    given = _in_ascii(given)
    if _has_two_numbers(given) and not _has_two_numbers(expected):
        return False
    small = _SMALL.fullmatch(expected)  # rounding to six places would make all of those 0
    places = 6 + (len(small[1]) if small else 0)
    return verify(parsed, _parsed(given), float_rounding=places, timeout_seconds=None)


def _in_ascii(answer: str) -> str:
    """With plain digits, minus signs and spaces, and with no gaps between thousands."""
    answer = re.sub(r"\d", lambda digit: str(int(digit[0])), answer)
    answer = re.sub(r"\s", " ", answer.replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-"))
    return _THOUSANDS_GAP.sub("", answer)


def _has_two_numbers(answer: str) -> bool:
    """math-verify would take `70 2` for a sum, and drop the words of `72 \\text{ or even 73}`."""
    return bool(_TWO_NUMBERS.search(answer))


def _parsed(answer: str) -> list[Any]:
    from math_verify import LatexExtractionConfig, parse

    if scientific := _SCIENTIFIC.fullmatch(answer):
        answer = rf"{scientific[1]} \times 10^{{{int(scientific[2])}}}"
    amount = _AMOUNT.fullmatch(answer)
    if amount and not _NO_UNIT.search(amount[2].lower()):
        answer = amount[1]
    elif _WORDS.fullmatch(answer):  # as a product of letters, a word would equal its anagrams
        answer = rf"\text{{{answer}}}"
    return parse(
        rf"\boxed{{{answer}}}",
        [LatexExtractionConfig(boxed_match_priority=0)],
        fallback_mode="no_fallback",
        extraction_mode="first_match",
        parsing_timeout=0,
    )


def _forbid_evaluation() -> None:
    """sympy hands any text that reaches it to `eval`. Let it do so only for a number or a name."""
    from sympy.parsing import sympy_parser

    parse_expr = sympy_parser.parse_expr

    def guarded(text: str, *args: Any, **kwargs: Any) -> Any:
        if not _NUMBER_OR_NAME.fullmatch(text):
            raise SyntaxError("text is not evaluated")
        return parse_expr(text, *args, **kwargs)

    sympy_parser.parse_expr = guarded


def main() -> None:
    """Answer each `[expected, given]` with `true` or `false`, until the input ends."""
    replies, sys.stdout = sys.stdout, sys.stderr
    logging.disable()
    _forbid_evaluation()
    is_same(r"\frac{1}{2}", "0.5")  # so that no comparison pays for the imports
    _, ceiling = resource.getrlimit(resource.RLIMIT_AS)
    if ceiling == resource.RLIM_INFINITY or ceiling > _MEMORY:
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)

    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        replies.write(json.dumps(bool(is_same(*json.loads(line)))) + "\n")
        replies.flush()


if __name__ == "__main__":
    main()
