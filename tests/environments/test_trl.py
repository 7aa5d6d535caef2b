"""Classes in TRL's shape, its batch reward functions, and the choice of an environment."""

import asyncio
import functools
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import RIGHT, WRONG, fenced, row, task
from math_verify import parse, verify
from tiny_models import byte_tokenizer
from trl.rewards import accuracy_reward, think_format_reward

from murphy.common import main_thread
from murphy.common.errors import InputError
from murphy.environments.choosing import choose
from murphy.environments.environment import Environment
from murphy.environments.needs import NoSandbox
from murphy.environments.trial import Grading, Outcome, Trial
from murphy.environments.trl import RewardFunctionsAlone, TrlEnvironment
from murphy.models.chat_format import ChatFormat
from murphy.rewards import trl_reward
from murphy.rollout.reward_functions import check_rewards, load_reward_function, weighted_rewards
from murphy.rollout.rewarding import Rewarder, logged_metrics
from murphy.rollout.tree import Node, Tree
from murphy.tasks import load_tasks

ASKED = [{"role": "user", "content": "Add."}]


class Ledger:
    """It holds a connection, which only the thread that made it may use."""

    def __init__(self):
        self.database, self.rows = sqlite3.connect(":memory:"), []
        self.database.execute("CREATE TABLE entries (amount)")

    def reset(self, **row):
        self.rows.append(row)
        self.database.execute("DELETE FROM entries")
        return " Reach 5."

    def add(self, amount):
        self.database.execute("INSERT INTO entries VALUES (?)", [amount])

    def _total(self):
        return self.database.execute("SELECT TOTAL(amount) FROM entries").fetchone()[0]

    @property
    def broken(self):
        raise AssertionError("no property is run")


class PaidLedger(Ledger):
    def get_reward(self):
        return self._total() / 5


def plain(**columns):
    return load_tasks([{"prompt": ASKED, **columns}], reading="plain")[0]


def rewarder_of(*functions, weights=(1, 1, 1), **options):
    return Rewarder(weighted_rewards(list(zip(functions, weights, strict=False))), **options)


async def attempts(environment, one, replies, rewarder=None, parent=None):
    """Siblings with these replies. One that is a number is first given to the first tool."""

    async def attempt(index, reply):
        trial = Trial(one, index, Grading(NoSandbox()), parent, prompt=one.messages)
        trial.prompt[-1]["content"] += await trial.call(environment.start, trial) or ""
        if isinstance(reply, int):
            await trial.call(environment.tools(trial)[0], reply)
        trial.messages = [{"role": "assistant", "content": str(reply)}]
        outcome = await trial.call(environment.judge, trial)
        node = Node(str(index), completion_ids=[index], response=str(reply))
        node.status = "pass" if outcome.solved else "fail"
        return node, trial, outcome

    judged = await asyncio.gather(*(attempt(*pair) for pair in enumerate(replies)))
    await (rewarder or Rewarder()).assign(one, judged)
    for _, trial, _ in judged:
        await trial.call(environment.finish, trial)
        trial.call.close()
    return [node for node, _, _ in judged], [trial for _, trial, _ in judged]


def nodes_of(*args, **options):
    return asyncio.run(attempts(*args, **options))[0]


def test_instances_are_built_once_reset_often_and_stay_in_their_threads():
    built = []
    environment = TrlEnvironment(lambda: built.append(PaidLedger()) or built[-1])
    one = plain(id=None, Tests=[1])
    for _ in range(3):
        nodes, trials = asyncio.run(attempts(environment, one, [1, 5, 10]))
        assert [(node.reward, node.solved) for node in nodes] == [(0.2, 0), (1, 1), (2, 1)]
    assert [ledger.rows for ledger in built] == [
        [{"prompt": ASKED, "id": None, "Tests": [1]}] * 3
    ] * 3
    assert [tool.__name__ for tool in environment.tools(trials[0])] == ["add"]


def test_a_retry_is_reset_and_forgets_its_parent_if_the_problem_is_another():
    class Changing(PaidLedger):
        def reset(self, **row):
            return super().reset(**row) * len(self.rows)

    for factory, remembers in ((PaidLedger, True), (Changing, False)):
        environment = TrlEnvironment(factory)
        _, (parent,) = asyncio.run(attempts(environment, plain(), [4]))
        (node,), (retry,) = asyncio.run(attempts(environment, plain(), [1], parent=parent))
        assert (node.reward, retry.parent is parent) == (0.2, remembers)


def test_a_dict_of_factories_is_routed_by_a_column_that_reset_does_not_get():
    environment = choose(None, {"paid": PaidLedger, "free": Ledger}).environment
    (node,), (trial,) = asyncio.run(attempts(environment, plain(environment="paid"), [5]))
    assert (node.solved, trial.state.instance.value.rows) == (True, [{"prompt": ASKED}])
    assert "has only paid, free" in environment.objection(plain(environment="other"))
    with pytest.raises(InputError, match="nothing gives a reward"):
        check_rewards([], environment, [plain(environment="free")])


def test_get_reward_may_be_async_set_an_alarm_or_not_apply():
    class Awaited(Ledger):
        async def get_reward(self):
            return np.float32(1)

    class Forgiving(Ledger):
        def get_reward(self):
            try:
                return float(verify(parse("$1/2$"), parse("$0.5$")))
            except Exception:
                return 0.0

    class Alarmed(Ledger):
        def get_reward(self):
            signal.signal(signal.SIGALRM, signal.getsignal(signal.SIGALRM))
            return True

    class Silent(Ledger):
        def get_reward(self):
            return None

    kinds = (Awaited, Alarmed, Forgiving, Silent)
    nodes = [nodes_of(TrlEnvironment(one), plain(), [1])[0] for one in kinds]
    assert [(node.solved, node.missing) for node in nodes] == [(1, 0), (1, 0), (1, 0), (0, 1)]


@pytest.mark.parametrize(
    ("methods", "cause"),
    [
        ({"reset": lambda self, **_: 3}, "Odd returned 3 from `reset`"),
        ({"reset": lambda self, **_: None}, "no text from `reset`, and row-.* has no `prompt`"),
        ({"reset": lambda self, **row: row["level"]}, "Odd failed with KeyError: 'level'"),
        ({"get_reward": lambda self: "1"}, "returned '1' from `get_reward`"),
        ({"get_reward": lambda self: float("inf")}, "returned inf from `get_reward`"),
        ({"reset": None}, "has no method `reset`"),
    ],
)
def test_a_faulty_class_is_named(methods, cause):
    with pytest.raises(InputError, match=cause):
        nodes_of(TrlEnvironment(type("Odd", (Ledger,), methods)), plain(prompt=None), ["a"])


def test_a_shared_instance_or_a_reset_that_cannot_take_the_row_is_refused():
    class Narrow:
        def reset(self, level):
            return "Go."

    shared = Narrow()
    environment = TrlEnvironment(lambda: shared)
    assert "Narrow.reset must take its columns (prompt, level)" in environment.objection(
        plain(level=1)
    )
    with pytest.raises(InputError, match="the same object twice"):
        nodes_of(environment, load_tasks([{"level": 1}], reading="plain")[0], ["a", "b"])


def test_a_batch_function_is_given_what_trl_passes():
    seen = {}

    def total(environments, log_metric, log_extra, **others):
        seen.update(others)
        assert all(isinstance(one, Ledger) and len(one.rows) == 1 for one in environments)
        by_query = [list(one.database.execute("SELECT * FROM entries")) for one in environments]
        log_extra("entries", by_query)
        log_metric("size", len(environments))
        return np.array([one._total() for one in environments])

    rewarder = rewarder_of(total, trainer_state=lambda: "state")
    nodes = nodes_of(TrlEnvironment(Ledger), plain(Level=None, completion="x"), [0, 3], rewarder)
    assert seen == {
        "prompts": [[{"role": "user", "content": "Add. Reach 5."}]] * 2,
        "completions": [[{"role": "assistant", "content": text}] for text in "03"],
        "completion_ids": [[0], [1]],
        "Level": [None, None],
        "trainer_state": "state",
    }
    assert [(node.rewards, node.solved) for node in nodes] == [({"total": 0}, 0), ({"total": 3}, 1)]
    assert (nodes[1].extras, logged_metrics([Tree("t", 1, nodes)])) == (
        {"entries": [[3]]},
        {"size": 2},
    )


def test_text_prompts_give_text_without_special_tokens():
    seen = []

    def record(prompts, completions):
        seen.extend(prompts + completions)
        return [0]

    rewarder = rewarder_of(record, chat_format=ChatFormat(byte_tokenizer(), [], 100))
    nodes_of(RewardFunctionsAlone(), plain(prompt="Say"), ["a<|im_start|>b"], rewarder)
    assert seen == ["Say", "ab"]


def test_functions_are_weighted_and_those_that_apply_decide_what_is_solved():
    async def second(completions, **_):
        return [1, 0.5, None, float("nan")]

    rewarder = rewarder_of(lambda **_: [2, 1, 1, None], second, weights=(0.1, 3))
    nodes = nodes_of(RewardFunctionsAlone(), plain(), "abcd", rewarder)
    assert [node.reward for node in nodes[:3]] == pytest.approx([3.2, 1.6, 0.1])
    assert [node.solved for node in nodes] == [True, False, True, False]
    assert [node.missing for node in nodes] == [False, False, False, True]


def test_functions_of_both_shapes_add_to_an_environments_reward_and_have_no_say_in_solving():
    rewarder = rewarder_of(lambda completions, **_: [1, None], lambda task, node: 10)
    nodes = nodes_of(TrlEnvironment(PaidLedger), plain(), [0, 5], rewarder)
    assert [(node.reward, node.solved) for node in nodes] == [(11, False), (11, True)]


@pytest.mark.slow
def test_trls_own_functions():
    replies = [
        r"<think>Hm.</think>\boxed{\frac{1}{2}}",
        r"\boxed{0.5}",
        r"<think></think>\boxed{2}",
    ]
    rewarder = rewarder_of(accuracy_reward, think_format_reward)
    nodes = nodes_of(RewardFunctionsAlone(), plain(solution="$1/2$"), replies, rewarder)
    assert [(node.reward, node.solved) for node in nodes] == [(2, True), (1, False), (1, False)]


def test_trl_reward(scorer):
    rewarder = rewarder_of(trl_reward([task()], scorer, binary=True))
    one, replies = plain(task_id=task().task_id), [fenced(RIGHT), fenced(WRONG)]
    assert [node.solved for node in nodes_of(RewardFunctionsAlone(), one, replies, rewarder)] == [
        1,
        0,
    ]


@pytest.mark.parametrize("samples_ahead", [False, True])
def test_a_plain_function_runs_in_the_main_thread_and_may_run_a_loop(samples_ahead):
    def on_main(completions):
        return asyncio.run(
            asyncio.sleep(0, [threading.current_thread() is threading.main_thread()])
        )

    work = attempts(RewardFunctionsAlone(), plain(), ["a"], rewarder_of(on_main))
    loop = asyncio.new_event_loop()
    if samples_ahead:
        main_thread.serve(loop)
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(loop.run_until_complete, work)
            while not result.done():
                main_thread.run_waiting()
        nodes, _ = result.result()
    else:
        nodes, _ = loop.run_until_complete(work)
    loop.close()
    assert nodes[0].reward == 1


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ([1.0], "returned 1 rewards for 2 completions"),
        (1.0, "returned 1.0, not a list"),
        ({"a": 1, "b": 2}, "not a list"),
        (["1", "0"], "returned '1' in its list"),
        ([[1], [0]], r"returned \[1\] in its list"),
        ([1, float("inf")], "returned inf in its list"),
    ],
)
def test_a_wrong_result_ends_the_run_or_leaves_the_answers_out(result, cause):
    def score(completions):
        return result

    with pytest.raises(InputError, match=f"the reward function score .*{cause}"):
        nodes_of(RewardFunctionsAlone(), plain(), "ab", rewarder_of(score))
    lenient = rewarder_of(score, errors_are_missing=True)
    assert all(node.missing for node in nodes_of(RewardFunctionsAlone(), plain(), "ab", lenient))


def decorated(function):
    return lambda *args, **kwargs: function(*args, **kwargs)


@pytest.mark.parametrize(
    ("function", "is_batched"),
    [
        (lambda task, node: 0, False),
        (lambda t, n, scale=2: 0, False),
        (lambda task, node, **_: 0, False),
        (lambda *_: 0, False),
        (decorated(lambda task, node: 0), False),
        (decorated(lambda completions: []), True),
        (lambda prompts, completions: [], True),
        (lambda solution, level, **_: [], True),
        (functools.partial(lambda scale, *, completions: [], 2), True),
        (lambda: 0, None),
        (lambda node: 0, None),
        (lambda completion, answer: 0, None),
        (lambda completion, **_: 0, None),
        (lambda data_source, solution_str, ground_truth, extra_info=None: 0, None),
        (lambda completions, /: [], None),
        ("org/reward-model", None),
        (SimpleNamespace(), None),
    ],
)
def test_the_shape_of_a_function_is_known_at_the_start(function, is_batched):
    if is_batched is None:
        with pytest.raises(InputError, match=r"f\(prompts, completions.*f\(task, node\)"):
            rewarder_of(load_reward_function(function))
    else:
        assert rewarder_of(function).is_batched == is_batched


def test_a_column_that_no_row_has_is_refused_at_the_start():
    rewarder = rewarder_of(lambda completions, solution: [solution == [None]])
    with pytest.raises(InputError, match=r"needs `solution`, but is given only .*Solution"):
        check_rewards(rewarder.functions, RewardFunctionsAlone(), [plain(Solution=1)])
    check_rewards(rewarder.functions, RewardFunctionsAlone(), [plain(), plain(solution=1)])
    assert nodes_of(RewardFunctionsAlone(), plain(), ["a"], rewarder)[0].solved


class Own(Environment):
    def judge(self, trial):
        return Outcome(True)


def test_a_task_with_tests_gives_its_columns_too():
    rewarder = rewarder_of(lambda entry_point, task_id, **_: [entry_point == ["add"]])
    (one,) = load_tasks([row(entry_point="add")], reading="any")
    assert nodes_of(Own(), one, ["a"], rewarder)[0].reward == 2


@pytest.mark.parametrize(
    ("given", "kind", "reading"),
    [
        ({}, "TasksOwn", "known"),
        ({"has_dataset": True}, "TasksOwn", "known"),
        ({"reward_funcs": [lambda task, node: 0]}, "TasksOwn", "known"),
        ({"reward_funcs": [think_format_reward]}, "TasksOwn", "any"),
        (
            {"reward_funcs": [think_format_reward], "has_dataset": True},
            "RewardFunctionsAlone",
            "plain",
        ),
        (
            {"environment": "answer", "reward_funcs": [think_format_reward], "has_dataset": True},
            "Answer",
            "any",
        ),
        ({"environment": "reward_funcs"}, "RewardFunctionsAlone", "plain"),
        ({"environment": Own}, "Own", "any"),
        ({"environment": Ledger}, "TrlEnvironment", "plain"),
        ({"environment_factory": f"{__file__}:Ledger"}, "TrlEnvironment", "plain"),
    ],
)
def test_the_choice_of_environment_and_reading(given, kind, reading):
    choice = choose(**given)
    assert (type(choice.environment).__name__, choice.reading) == (kind, reading)


def test_choices_that_make_no_sense_are_refused():
    for given, cause in [
        (("code", Ledger), "keep one"),
        ((Ledger(), None), "instance of its own"),
        ((None, Own), "give Own as `environment`"),
    ]:
        with pytest.raises(InputError, match=cause):
            choose(*given)
