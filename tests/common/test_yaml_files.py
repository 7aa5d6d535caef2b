import contextlib

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from murphy.common.errors import InputError
from murphy.common.yaml_files import MAX_YAML_DEPTH, parse_yaml, read_yaml


def doubling(first, step, times):
    """A document in which each line refers twice to the line before it."""
    lines = [f"a{n}: &a{n} {step.replace('X', f'*a{n - 1}')}" for n in range(1, times)]
    return "\n".join([f"a0: &a0 {first}", *lines])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[" * 100_000, "nested more than 32 deep"),
        ("{a: " * 100_000, "nested more than 32 deep"),
        ("- " * 100_000, "nested more than 32 deep"),
        (doubling("1", "[X]", 100), "nested more than 32 deep"),
        (doubling("1", "[X, X]", 30), "more than 25,000 values"),
        (doubling("{k: 1}", "{<<: [X, X]}", 30), "more than 25,000 values"),
        (doubling("x" * 10_000, "[X, X]", 13), "more than 16,777,216 characters"),
        ("a: &a [*a]", "inside its own anchor"),
        ("#" * (1 << 20) + "\n", "at most 1,048,576 characters"),
        ("a: 1\nb:\n  c: 1\n  c: 2", "line 3: c is given twice"),
        ("a: 2024-13-45", "not valid YAML: month"),
        ("a: " + "9" * 5000, "not valid YAML"),
        ("a: !!bool maybe", "not valid YAML"),
        ("a: !!python/name:os.system", "line 1"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_yaml_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=f"^here.*{cause}"):
        parse_yaml(text, "here")


def test_aliases_merges_and_the_deepest_allowed_nesting_work(tmp_path):
    path = tmp_path / "options.yaml"
    path.write_text("base: &base {a: 1, b: 2}\nmine: {<<: *base, b: 3}")
    assert read_yaml(path)["mine"] == {"a": 1, "b": 3}
    deepest = "[" * MAX_YAML_DEPTH + "]" * MAX_YAML_DEPTH
    assert str(parse_yaml(deepest, "here")) == deepest
    path.write_text("- 1")
    with pytest.raises(InputError, match="option: value"):
        read_yaml(path)


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.text(max_size=5),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner),
        max_leaves=15,
    )
)
def test_what_was_dumped_is_read_back(value):
    assert parse_yaml(yaml.safe_dump([value, value]), "here") == [value, value]


@given(st.lists(st.sampled_from([*"[]{}:,-?\n a1", "&a ", "*a ", "<<: ", "!!int ", "!!set "])))
def test_any_text_is_read_as_pyyaml_reads_it_or_refused(pieces):
    text = "".join(pieces)
    with contextlib.suppress(InputError):
        assert parse_yaml(text, "here") == yaml.safe_load(text)
