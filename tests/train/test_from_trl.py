"""Scripts for `trl.GRPOTrainer`, run under it and under ours; and the two trainers' gradients."""

import itertools
from collections import defaultdict

import pytest
import torch
from datasets import Dataset
from helpers import ScriptedSampler
from tiny_models import byte_tokenizer, tiny_model, tool_tokenizer, trees_in, weights_in
from tool_calls import call
from trl import GRPOConfig, GRPOTrainer

from murphy.evaluation.runs import RunFolder
from murphy.train import MurphyConfig, MurphyTrainer

CONVERSATION = """
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

def conversation(word):
    return [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Say cat."},
        {"role": "assistant", "content": "cat"},
        {"role": "user", "content": f"Say {word}."},
    ]

rows = [{"prompt": conversation(word), "id": 1, "Answer": word} for word in "ab"]
dataset = Dataset.from_list(rows)
seen = []

def low_ids(prompts, completion_ids, Answer, id, trainer_state, log_metric, **kwargs):
    seen.extend(zip([trainer_state.global_step] * len(id), id, Answer, map(str, prompts)))
    log_metric("calls", 1.0)
    return [sum(token < 128 for token in ids) / len(ids) for ids in completion_ids]

async def length(completions, **kwargs):
    return [len(completion[0]["content"]) or None for completion in completions]

args = GRPOConfig(
    output_dir=FOLDER, num_generations=3, per_device_train_batch_size=6, max_completion_length=8,
    max_steps=2, learning_rate=1e-3, reward_weights=[1.0, 0.1], use_cpu=True, bf16=False,
    logging_steps=1, report_to="none",
)
trainer = GRPOTrainer(model=MODEL, reward_funcs=[low_ids, length], args=args, train_dataset=dataset)
trainer.train()
trainer.save_model(FOLDER + "-saved")
"""
ENVIRONMENT = '''
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

seen = []

class Counter:
    def reset(self, **row):
        seen.append(str(row))
        self.count, self.luck = 0, len(seen) % 3
        return f" Count to {row['tests']}."

    def increment(self, step: int) -> int:
        """Add to the counter.

        Args:
            step: How much.
        """
        self.count += step
        return self.count

    def get_reward(self):
        return self.count + self.luck / 10

prompt = [{"role": "user", "content": "Go."}]
dataset = Dataset.from_dict({"prompt": [prompt, prompt], "tests": [2, None]})
args = GRPOConfig(
    output_dir=FOLDER, num_generations=3, per_device_train_batch_size=6, max_completion_length=8,
    max_steps=2, learning_rate=1e-3, use_cpu=True, bf16=False, report_to="none",
)
trainer = GRPOTrainer(model=MODEL, args=args, train_dataset=dataset, environment_factory=Counter)
trainer.train()
trainer.save_model(FOLDER + "-saved")
'''


def ported(script):
    return (
        script.replace("from trl import", "from murphy.train import")
        .replace("GRPO", "Murphy")
        .replace("per_device_train_batch_size=6", "prompts_per_step=2")
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tiny_model(max_position_embeddings=2048).save_pretrained(folder)
    tool_tokenizer().save_pretrained(folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("script", [CONVERSATION, ENVIRONMENT], ids=["conversation", "environment"])
def test_a_script_trains_under_both_and_its_code_is_given_the_same(script, model, tmp_path):
    seen = {}
    for name, text in (("theirs", script), ("ours", ported(script))):
        names = {"MODEL": str(model), "FOLDER": str(tmp_path / name), "__name__": "__main__"}
        exec(text, names)
        before, after = weights_in(model), weights_in(tmp_path / f"{name}-saved")
        assert max((after[key] - before[key]).abs().max() for key in before) > 1e-4
        seen[name] = sorted(names["seen"])
    assert seen["ours"] == seen["theirs"]
    assert len(seen["ours"]) == 12
    if script is CONVERSATION:
        assert RunFolder(tmp_path / "ours").read_metrics()[-1]["calls"] == 1


@pytest.mark.slow
def test_a_base_model_continues_prompts_of_text(tmp_path):
    tokenizer, model = byte_tokenizer(), tiny_model()
    tokenizer.chat_template = None
    sizes = {"num_generations": [2, 1], "prompts_per_step": 1, "max_completion_length": 4}
    config = MurphyConfig(str(tmp_path), max_steps=1, use_cpu=True, report_to="none", **sizes)
    MurphyTrainer(
        model=model,
        args=config,
        processing_class=tokenizer,
        train_dataset=[{"prompt": "TL;DR:"}],
        reward_funcs=lambda completions, **_: [len(text.encode()) / 100 for text in completions],
    ).train()
    (tree,) = trees_in(RunFolder(tmp_path))
    first, *_, retry = (tokenizer.decode(node.prompt_ids) for node in tree.nodes)
    assert first == "TL;DR:"
    assert retry.startswith(first)
    assert retry.endswith("Try again.\n\n")


class Till:
    def reset(self, price, **_):
        self.price, self.paid = price, 0
        return f" Pay {price}."

    def pay(self, amount: int) -> str:
        """Pay some money.

        Args:
            amount: How much.
        """
        if amount < 0:
            raise ValueError("no refunds")
        self.paid += amount
        return f"{self.price - self.paid} left"

    def get_reward(self):
        return 1 - abs(self.price - self.paid) / 10


def pay(amount):
    return call("pay", amount=amount)


def scripted_model():
    """Each prompt gets four kinds of attempt, in whichever order they are asked for."""
    first_turns = defaultdict(
        lambda: itertools.cycle(["No.", pay(1), pay(-1), f"{pay(2)}\n{pay(1)}"])
    )

    def reply(prompt, _=None):
        results = prompt.count("</tool_response>")
        if not results:
            return next(first_turns[prompt])
        return pay(2) if results == 1 and "left" in prompt else "Done."

    return reply


def turns(completions, **_):
    return [len(completion) / 7 for completion in completions]


def first_words(completions, **_):
    return [None if "tool_calls" in one[0] else len(one[0]["content"]) for one in completions]


@pytest.mark.slow
@pytest.mark.parametrize("loss_type", ["dapo", "grpo"])
def test_on_the_same_tool_calls_the_gradient_is_trls(model, tmp_path, monkeypatch, loss_type):
    """One step of plain gradient descent, so the change of the weights is the gradient."""
    rows = [{"prompt": [{"role": "user", "content": "Shop."}], "price": price} for price in (3, 5)]
    given = {"train_dataset": Dataset.from_list(rows), "environment_factory": Till}
    shared = {
        "num_generations": 4,
        "max_completion_length": 400,
        "loss_type": loss_type,
        "beta": 0,
        "optim": "sgd",
        "learning_rate": 1.0,
        "lr_scheduler_type": "constant",
        "max_steps": 1,
        "max_grad_norm": 0,
        "weight_decay": 0,
        "reward_weights": [0.5, 0.1],
        "use_cpu": True,
        "bf16": False,
        "report_to": "none",
    }
    tokenizer, reply, sampled = tool_tokenizer(), scripted_model(), []

    def generate(self, prompt_ids, *_, **__):
        texts = [reply(tokenizer.decode(ids)) + tokenizer.eos_token for ids in prompt_ids]
        return [tokenizer.encode(text) for text in texts], None, None

    def record(completion_ids, **_):
        sampled.extend(completion_ids)
        return turns(**_)

    monkeypatch.setattr(GRPOTrainer, "_generate_single_turn", generate)
    config = GRPOConfig(str(tmp_path / "theirs"), per_device_train_batch_size=8, **shared)
    theirs = GRPOTrainer(str(model), [record, first_words], config, **given)
    theirs.train()

    # The scripted sampler's log-probs are made up.
    unchecked = {"max_logprob_gap": 100, "vllm_importance_sampling_correction": False}
    config = MurphyConfig(
        output_dir=str(tmp_path / "ours"), prompts_per_step=2, thinking=True, **shared, **unchecked
    )
    sampler = ScriptedSampler(tokenizer, scripted_model())
    functions = [turns, first_words]
    MurphyTrainer(str(model), config, reward_funcs=functions, sampler=sampler, **given).train()

    nodes = [node for tree in trees_in(RunFolder(tmp_path / "ours")) for node in tree.nodes]
    assert sorted(node.completion_ids for node in nodes) == sorted(sampled)
    assert (sum(node.tool_calls for node in nodes), sum(node.tool_errors for node in nodes)) == (
        10,
        2,
    )
    before, after, expected = (
        weights_in(model),
        weights_in(tmp_path / "ours"),
        theirs.model.state_dict(),
    )
    ours = torch.cat([(before[key] - after[key]).flatten() for key in before])
    trls = torch.cat([(before[key] - expected[key]).flatten() for key in before])
    assert trls.abs().max() > 1e-2
    torch.testing.assert_close(ours, trls, rtol=1e-3, atol=2e-6)
