"""How large a request may be, and checks that say so before anything large is built.

Bytes alone do not bound memory: parsed JSON can take 30 times its text, and parsed Python 900
times. So values and tokens are counted first, by scans that stop at the limit.
"""

import asyncio
import json
import re
from typing import Any

from ...sandbox.job import JobError

MAX_REQUEST_BYTES = 64 << 20
MAX_BYTES_IN_FLIGHT = 256 << 20  # of all the requests that one server holds; the next one waits
MAX_JSON_VALUES = 500_000
MAX_JSON_KEYS = 4096  # in one object
MAX_TEST_TOKENS = 250_000  # in tests that the server must parse to learn their names
TOO_MANY_BYTES = f"the request is larger than the limit of {MAX_REQUEST_BYTES >> 20} MiB"

# A closing quote is optional in both, so that no text is scanned twice.
_JSON_PART = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[{,]', re.DOTALL)
_PYTHON_TOKEN = re.compile(
    r"""\#[^\r\n]*+
    | (?P<formatted>(?i:[ft]r?|r[ft])(?=['"]))
    | (?P<triple>'''|\"\"\") (?:(?!(?P=triple))(?:[^\\]|\\.))*+ (?P=triple)?
    | (?P<quote>['"]) (?:(?!(?P=quote))(?:[^\\]|\\.))*+ (?P=quote)?
    | \w++ | [^ \t]""",
    re.DOTALL | re.VERBOSE,
)
_WORD_OR_MARK = re.compile(r"\w++|[^ \t]")


class ByteBudget:
    """Bounds the bytes of the requests that are held at once, within one event loop."""

    def __init__(self, limit: int) -> None:
        self._spare = limit
        self._freed = asyncio.Event()

    async def take(self, size: int) -> None:
        """Wait until there is room for so many bytes, and hold it."""
        while size > self._spare:
            self._freed.clear()
            await self._freed.wait()
        self._spare -= size

    def give_back(self, size: int) -> None:
        """Free room that was taken."""
        self._spare += size
        self._freed.set()


def read_json(body: bytes) -> Any:
    """Parse a request's body. Raises JobError if it is past a limit, or else ValueError."""
    if _has_too_many_values(body):
        raise JobError(f"the request holds more than {MAX_JSON_VALUES:,} JSON values")
    try:
        return json.loads(body.decode(), object_hook=_with_few_keys)
    except RecursionError:
        raise JobError("the request's JSON is nested too deeply") from None


def has_too_many_tokens(source: str) -> bool:
    """Whether Python source has more than MAX_TEST_TOKENS. A string or a comment counts as one."""
    if len(source) <= MAX_TEST_TOKENS:
        return False
    pattern, position = _PYTHON_TOKEN, 0
    for _ in range(MAX_TEST_TOKENS + 1):
        token = pattern.search(source, position)
        if token is None:
            return False
        if token.lastgroup == "formatted":  # it holds code, and only a parser can find its end
            pattern = _WORD_OR_MARK
        position = token.end()
    return True


def _has_too_many_values(body: bytes) -> bool:
    """Each value but the outermost follows a comma or an opening bracket."""
    if sum(map(body.count, (b",", b"[", b"{"))) <= MAX_JSON_VALUES:
        return False
    values = strings = 0
    for part in _JSON_PART.finditer(body):
        is_string = body[part.start()] == ord('"')
        strings += is_string
        values += not is_string
        if values > MAX_JSON_VALUES or strings > 2 * MAX_JSON_VALUES:  # a key and its value
            return True
    return False


def _with_few_keys(value: dict[str, Any]) -> dict[str, Any]:
    if len(value) > MAX_JSON_KEYS:
        raise JobError(f"an object in the request has more than {MAX_JSON_KEYS:,} keys")
    return value
