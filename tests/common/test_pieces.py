import pytest
from hypothesis import given
from hypothesis import strategies as st

from murphy.common.errors import InputError
from murphy.common.pieces import PieceSpec

PLAIN = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text()


@pytest.mark.parametrize(
    "given",
    [
        "my (1)/a.py:Idea(rate=1e-3, mode='best', on=True)",
        " my (1)/a.py:Idea (rate=0.001,mode=best, on=true,) ",
        {"name": "my (1)/a.py:Idea", "rate": "1e-3", "mode": "best", "on": True},
        '{"name": "my (1)/a.py:Idea", "rate": 0.001, "mode": "best", "on": true}',
    ],
)
def test_every_way_to_give_arguments_reads_alike(given):
    expected = PieceSpec("my (1)/a.py:Idea", {"rate": 0.001, "mode": "best", "on": True})
    assert PieceSpec.parse(given, "loss") == expected


@given(st.dictionaries(st.sampled_from(["a", "b", "c"]), PLAIN | st.lists(PLAIN, max_size=3)))
def test_a_spec_reads_back_from_its_text(arguments):
    spec = PieceSpec("ideas.py:Idea", arguments)
    assert PieceSpec.parse(str(spec), "loss") == spec


@pytest.mark.parametrize("text", ["x(1)", "x(a=1, a=2)", "x(a=open('f'))", "x(a=)", "x(**{})", "{"])
def test_arguments_are_data_and_never_run(text):
    with pytest.raises(InputError, match="loss: "):
        PieceSpec.parse(text, "loss")
