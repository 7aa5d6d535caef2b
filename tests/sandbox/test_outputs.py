"""How a program's output is compared with the expected one."""

import json
import tracemalloc
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from murphy.sandbox.job import MAX_OUTPUT, Output
from murphy.sandbox.outputs import check_output, same_json, same_text
from murphy.sandbox.suite import Case, ProgramSuite

LONG = "9" * 6000  # more digits than int() reads
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | st.sampled_from([0.5, 1.0, "a,[", "é"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("a,"), inner),
    max_leaves=4,
)
WORDS = ["1", "1.0", "01", "-0", "0", "1e0", ".5", "0.50", "a", "nan", "inf", " ", " ", "\n", "\r"]
TEXTS = st.lists(st.sampled_from(WORDS), max_size=4).map("".join)


@pytest.mark.parametrize(
    ("got", "expected", "tolerance", "same"),
    [
        ("\n 1  2 \r\nYES\n\n", "1 2\nYES", 0, True),
        ("0.50 1e3 -0", "0.5 1000 0", 0, True),
        ("1\n2", "1 2", 0, False),
        ("1\n\n2", "1\n2", 0, False),
        ("1 2 3", "1 2", 0, False),
        ("yes", "YES", 0, False),
        ("area 0.50", "area 0.5", 0, False),
        ("50000000000000001", "50000000000000000", 0, False),
        ("50000000000000001.0", "50000000000000000.0", 0, False),
        ("sNaN", "1", 0, False),
        ("area 0.3333333", "area 0.333333", 1e-6, True),
        ("2000000000000.5", "2000000000000", 1e-6, True),
        ("0", "0.0000005", 1e-6, True),
        ("0.50001", "0.5", 1e-6, False),
        ("4999950001 0.5", "4999950000 0.5", 1e-6, False),
        ("4_999_950_001", "4999950000", 1e-6, False),
        (LONG, LONG[:-1] + "8", 1e-6, False),
        ("1e999", "2e999", 1e-6, False),
        ("1e999999999999999999", "1.0", 1e-6, False),
        ("inf", "1.0", 1e-6, False),
        ("nan", "1.0", 1e-6, False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_printed_text(got, expected, tolerance, same):
    assert same_text(got, expected, tolerance) is same


@pytest.mark.parametrize(
    ("got", "expected", "tolerance", "same"),
    [
        ('{"b": 2.0, "a": true}', '{"a":1,"b":2}', 0, True),
        ("0.30000000000000004", "0.3", 0, False),
        ('"1"', "1", 1e-6, False),
        ('{"a": [[0.3333333]]}', '{"a": [[0.333333]]}', 1e-6, True),
        ('{"a": 0.5, "b": 0.5}', '{"a": 0.5}', 1e-6, False),
        ("[0.5]", "[0.5, 0.5]", 1e-6, False),
        ("2000000000000.0002", "2000000000000", 1e-6, True),
        ("2000000000000", "2000000000000.0002", 1e-6, True),
        ("[2000000000001]", "[2000000000000]", 1e-6, False),
        ("true", "0.9999999", 1e-6, False),
        ("NaN", "0.5", 1e-6, False),
        ("Infinity", "1e300", 1e-6, False),
        ("1.0", LONG, 1e-6, False),
        (f"[{LONG}, 1]", f"[{LONG},1]", 0, True),
        ('","', '"\\u002c"', 0, True),
        ("[" * 5000 + "]" * 5000, "[" * 5000 + " " + "]" * 4999, 0, False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_returned_values(got, expected, tolerance, same):
    assert same_json(got, expected, tolerance) is same


@given(VALUES, VALUES)
def test_without_a_tolerance_values_compare_as_in_python(left, right):
    assert same_json(json.dumps(left), json.dumps(right, indent=1)) == (left == right)
    assert same_json(json.dumps(left), json.dumps(left, indent=1, ensure_ascii=False))


@given(TEXTS, TEXTS)
def test_without_a_tolerance_lines_match_as_text_or_as_decimals(got, expected):
    def same_line(left, right):
        try:
            return left == right or [*map(Decimal, left.split())] == [*map(Decimal, right.split())]
        except ArithmeticError:
            return False

    lines = [[line.strip() for line in text.strip().split("\n")] for text in (got, expected)]
    assert same_text(got, expected) == (
        len(lines[0]) == len(lines[1]) and all(map(same_line, *lines))
    )


@given(st.text(), st.sampled_from(["", '{"returned": ', '{"reason": ']), st.booleans())
def test_anything_that_a_program_leaves_in_its_notes_gets_a_verdict(text, start, is_call):
    suite = ProgramSuite(function="f" * is_call, tolerance=1e-6)
    output = Output(0, text, "", start + text)
    assert check_output(suite, Case("a", "[]", '["not this", 0.5]'), output) is not None


@pytest.mark.parametrize("piece", ["\n1", " 12", "[],"])
def test_a_flood_of_output_is_not_taken_apart(piece):
    flood = piece * (MAX_OUTPUT // 4)
    tracemalloc.start()
    try:
        assert not same_text(flood, "1 2") and not same_json(f"[{flood}[]]", "[1, 2]")
        assert tracemalloc.get_traced_memory()[1] < 4 * len(flood)
    finally:
        tracemalloc.stop()
