import gzip
import json
import random
import struct
import tarfile
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from murphy.common.errors import InputError
from murphy.common.files import read_journal, write_json, write_jsonl
from murphy.evaluation.runs import RunFolder
from murphy.rollout.repeats import is_repeat
from murphy.rollout.tree import Node, Tree

IDS = st.lists(st.integers(0, 2**31 - 1), max_size=6)
LOGPROBS = st.lists(st.floats(width=32, allow_nan=False), max_size=6)
TEXT = st.text(max_size=8) | st.just('"completion_ids": [1, 2] \ud800')


@st.composite
def trees(draw):
    nodes = []
    for parent in draw(st.sampled_from([[], [""], ["", "1.", "0.", "1.0."]])):
        prompt = draw(IDS)
        nodes += [
            Node(f"{parent}{index}", prompt, draw(IDS), draw(LOGPROBS), response=draw(TEXT))
            for index in range(2)
        ]
    return Tree(draw(TEXT), 3, nodes, step=1)


def write_plain(run, step, rows):
    write_jsonl(run.path / "trees" / f"step-{step:06d}.jsonl", rows)


def size_of_trees(run):
    return sum(path.stat().st_size for path in (run.path / "trees").iterdir())


@given(trees())
def test_both_formats_give_the_tree_back_with_or_without_tokens(tmp_path_factory, tree):
    run = RunFolder(tmp_path_factory.mktemp("run"))
    write_plain(run, 1, [tree.to_json()])
    run.write_trees(2, [tree])
    assert run.tree_steps() == [1, 2]
    for step in (1, 2):
        assert list(run.read_trees(step)) == [(0, tree)]
        assert (run.read_tree(step, 0), run.read_tree(step, 1)) == (tree, None)
        assert [Tree.from_json(row) for row in read_journal(run.trees(step))] == [tree]
        [(_, light)] = run.read_trees(step, tokens=False)
        for node, whole in zip(light.nodes, tree.nodes, strict=True):
            assert node == replace(whole, prompt_ids=[], completion_ids=[], sampler_logprobs=[])
            assert node.prompt_tokens == len(whole.prompt_ids)
            assert node.completion_tokens == len(whole.completion_ids)


def test_a_real_run_takes_at_most_10_bytes_a_token_and_loses_nothing(shared_data, tmp_path):
    with tarfile.open(shared_data / "runs" / "mbpp-constants.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    old, new = RunFolder.open(tmp_path / "mbpp-constants"), RunFolder(tmp_path / "new")
    tokens = 0
    for step in old.tree_steps():
        stored = list(old.read_trees(step))
        new.write_trees(step, (tree for _, tree in stored))
        assert list(new.read_trees(step)) == stored
        tokens += sum(node.completion_tokens for _, tree in stored for node in tree.nodes)
    assert size_of_trees(old) / tokens > 32
    assert size_of_trees(new) / tokens < 6


def test_random_tokens_in_a_deep_tree_take_at_most_10_bytes_each(tmp_path):
    rng, nodes = random.Random(0), []

    def ids(count):
        return [rng.randrange(150_000) for _ in range(count)]

    def grow(prefix, prompt):
        for index in range(4):
            logprobs = struct.unpack("200f", struct.pack("200f", *(-1 / x for x in ids(200))))
            nodes.append(node := Node(f"{prefix}{index}", prompt, ids(200), list(logprobs)))
            if node.turn < 3:
                grow(f"{node.id}.", prompt + node.completion_ids + ids(80))

    grow("", ids(300))
    RunFolder(tmp_path).write_trees(1, [Tree("t", 3, nodes)])
    assert size_of_trees(RunFolder(tmp_path)) / (200 * len(nodes)) < 10


def test_repeats_are_marked_in_trees_of_the_release():
    first = "def f(a):\n    return ('x', a)"
    codes = {
        "0": first,
        "1": "",
        "0.0": 'def f( a ):  # again\n  return "x", a\n',
        "0.1": "def f(a):\n    return 'x, a'",
        "1.0": "",
        "1.1": first,
        "0.1.0": first,
    }
    row = Tree("t", 3, [Node(name, code=code) for name, code in codes.items()]).to_json()
    for node in row["nodes"]:
        del node["repeated"]
        node["of_a_later_release"] = 1
    assert [node.id for node in Tree.from_json(row).nodes if node.repeated] == ["0.0", "0.1.0"]
    assert is_repeat(codes["0.0"], [first]) and not is_repeat(codes["0.1"], [first])


def test_damage_is_named_and_the_rest_is_read(tmp_path):
    run, tree = RunFolder(tmp_path), Tree("t", 1, [Node("0", [1], [2], [-0.5])])
    row = tree.to_json(packed=True)
    lines = ["{cut", json.dumps(row | {"tokens": row["tokens"][:8]}), "", json.dumps(row), ""]
    run.write_trees(1, [])
    run.trees(1).write_bytes(gzip.compress("\n".join(lines).encode()))
    problems = []
    assert list(run.read_trees(1, on_problem=problems.append)) == [(3, tree)]
    assert [problem.partition(" (")[0] for problem in problems] == [
        f"step-000001.jsonl.gz, line {line}: not a tree" for line in (1, 2)
    ]
    run.write_trees(1, [tree])
    run.trees(1).write_bytes(run.trees(1).read_bytes()[:-20])
    with pytest.raises(InputError, match=r"step-000001\.jsonl\.gz: damaged or cut short"):
        list(run.read_trees(1))


def test_a_later_format_is_refused(tmp_path):
    write_json(RunFolder(tmp_path).manifest, {"format": 3})
    with pytest.raises(InputError, match="format 3, but"):
        RunFolder.open(tmp_path)


def test_a_run_can_be_named_by_a_string(tmp_path):
    write_json(tmp_path / "run.json", {"format": 2, "step": 3})
    assert RunFolder(str(tmp_path)).read_manifest()["step"] == 3
    assert RunFolder.open(str(tmp_path)) == RunFolder(tmp_path)
