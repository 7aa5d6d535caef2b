import itertools
from statistics import pvariance

import pytest
from hypothesis import given
from hypothesis import strategies as st

from murphy.rollout.tree import Node, Tree
from murphy.train import Murphy
from murphy.train.algorithms.metrics import tree_metrics
from murphy.train.algorithms.pruning import most_varied, prune_between_groups, prune_within_groups

REWARDS = st.sampled_from([0, 0.1, 0.25, 1 / 3, 0.5, 1])
EXAMPLE = {
    "0": 1,
    "1": 0.5,
    "2": 0,
    "3": 0,
    "1.0": 1,
    "1.1": 0,
    "2.0": 0.25,
    "2.1": 0.75,
    "3.0": 0,
    "3.1": 0,
}


def assign_credit(tree, rule="mars", gamma=None, scale=True):
    Murphy(credit=rule, gamma=gamma, scale_rewards="group" if scale else "none").assign(tree)


def tree_of(rewards, turns=2):
    return Tree(
        "t",
        turns,
        [
            Node(name, reward=value, status="pass" if value == 1 else "fail")
            for name, value in rewards.items()
        ],
    )


@st.composite
def trees(draw, rewards_from=REWARDS):
    widths, rewards, parents = draw(st.lists(st.integers(1, 3), min_size=1, max_size=3)), {}, [""]
    for width in widths:
        level = {
            f"{parent}{index}": draw(rewards_from) for parent in parents for index in range(width)
        }
        rewards |= level
        parents = [
            f"{name}." for name, value in level.items() if value < 1 and draw(st.integers(0, 4))
        ]
    return tree_of(rewards, len(widths))


def kept(tree):
    return [node.id for node in tree.kept()]


@pytest.mark.parametrize(
    ("rule", "credits", "advantages"),
    [
        ("mars", [1, 1, 0.75, 0], [0.6602, 0.6602, 0.1320, -1.4524]),
        ("mers", [1, 0.475, 0.225, 0], [1.3380, 0.1164, -0.4654, -0.9890]),
    ],
)
def test_the_worked_example(rule, credits, advantages):
    assign_credit(tree := tree_of(EXAMPLE), rule)
    assert [node.credit for node in tree.nodes[:4]] == pytest.approx(credits)
    assert [node.advantage for node in tree.nodes[:6]] == pytest.approx(
        [*advantages, 0.7070, -0.7070], abs=5e-5
    )
    assert [node.advantage for node in tree.nodes[8:]] == [0, 0]


def test_discounts_depth_and_childless_nodes():
    rewards = {"0": 0.2, "1": 0.6, "0.0": 0.4, "0.0.0": 1}
    for rule, gamma, expected in (
        ("mars", 0.5, [0.25, 0.6, 0.5, 1]),
        ("mers", 1, [0.3, 0.2, 0.7, 1]),
        ("none", None, [0.2, 0.6, 0.4, 1]),
    ):
        assign_credit(tree := tree_of(rewards, 3), rule, gamma, scale=False)
        assert [node.credit for node in tree.nodes] == pytest.approx(expected)
        assert [node.advantage for node in tree.nodes[1:]] == pytest.approx(
            [(expected[1] - expected[0]) / 2, 0, 0]
        )


@given(trees(), st.sampled_from(["mars", "mers", "none"]))
def test_credit_is_bounded_and_advantages_are_centred(tree, rule):
    assign_credit(tree, rule)
    assert all(0 <= node.credit <= 1 for node in tree.nodes)
    assert all(
        abs(sum(node.advantage for node in group)) < 1e-9 for group in tree.groups().values()
    )
    if rule == "mars":
        for node in tree.nodes:
            assert node.credit == max(
                other.reward for other in tree.nodes if f"{other.id}.".startswith(f"{node.id}.")
            )


@given(st.lists(REWARDS, min_size=2, max_size=7), st.integers(2, 5))
def test_intra_pruning_finds_the_largest_variance(rewards, keep):
    chosen = most_varied(tree_of(dict(enumerate(rewards))).nodes, keep)
    best = max(map(pvariance, itertools.combinations(rewards, min(keep, len(rewards)))))
    assert pvariance([node.reward for node in chosen]) == pytest.approx(best)


@given(trees())
def test_intra_pruning_leaves_no_orphan(tree):
    prune_within_groups(tree, 2)
    assert all(node.parent in ["", *kept(tree)] for node in tree.kept())
    assert Tree.from_json(tree.to_json()) == tree


def test_inter_pruning_keeps_the_best_groups():
    prune_between_groups(tree := tree_of(EXAMPLE), 1)
    assert kept(tree) == ["0", "1", "2", "3", "1.0", "1.1"]
    prune_between_groups(tree := tree_of(EXAMPLE), 1, mean_weight=-1, std_weight=0)
    assert kept(tree)[4:] == ["3.0", "3.1"]


@pytest.mark.parametrize(("first", "credit"), [(False, 0.75), (True, 0)])
def test_credit_comes_from_the_whole_tree_unless_pruning_is_first(first, credit):
    Murphy(pruning="inter", prune_keep=1, prune_first=first).assign(tree := tree_of(EXAMPLE))
    assert tree.nodes[2].credit == credit


def test_metrics_of_the_worked_example():
    assign_credit(tree := tree_of(EXAMPLE))
    expected = {
        "reward/turn_1": 0.375,
        "solve_rate/turn_2": 1 / 6,
        "repair_rate": 1 / 3,
        "no_signal/turn_1": 0,
        "no_signal/turn_2": 1 / 3,
    }
    assert {name: tree_metrics([tree])[name] for name in expected} == pytest.approx(expected)


@given(
    trees(st.sampled_from([-2, -1, -0.25, 0, 0.5, 1])),
    st.sampled_from(["mars", "mers", "none"]),
    st.sampled_from([0, 0.5, 0.9, 1]),
)
def test_credit_is_never_above_what_the_node_or_a_retry_earned(tree, rule, gamma):
    assign_credit(tree, rule, gamma)
    for node in tree.nodes:
        below = [other.reward for other in tree.nodes if other.id.startswith(f"{node.id}.")]
        assert node.credit <= max([node.reward, *below]) + 1e-12
        if node.reward < 0 and (gamma == 0 or not below):
            assert node.credit == node.reward


@pytest.mark.parametrize("rule", ["mars", "mers"])
def test_a_failure_that_was_not_retried_stays_below_its_better_sibling(rule):
    assign_credit(tree := tree_of({"0": -1, "1": -0.5, "1.0": -0.5}), rule)
    assert [node.credit for node in tree.nodes[:2]] == [-1, -0.5]
