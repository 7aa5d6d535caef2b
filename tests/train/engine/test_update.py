"""The packed update against a plain one, with every kind of example."""

import contextlib
import random
from dataclasses import replace

import pytest
import torch
from accelerate import Accelerator
from tiny_models import gradients, plain_logprobs, random_trees, tiny_model

from murphy.train import Example, GrpoLoss, LikelihoodLoss
from murphy.train.algorithms.distillation import SdpoLoss
from murphy.train.engine.policy import prepare
from murphy.train.engine.teacher import AverageTeacher
from murphy.train.engine.update import Update

POLICY, SUPERVISED, TAUGHT = GrpoLoss(beta=0.3), LikelihoodLoss(), SdpoLoss()


def every_kind():
    rng, examples = random.Random(0), []
    for tree in random_trees(count=3):
        for index, node in enumerate(tree.nodes):
            size, sampled = len(node.completion_ids), Example.from_node(node, loss=POLICY)
            kinds = [
                sampled,
                replace(sampled, advantage=[rng.gauss(0, 1) for _ in range(size)], weight=0.5),
                replace(sampled, mask=[place % 2 == 1 for place in range(size)]),
                Example.from_node(node, loss=POLICY, prompt_ids=tree.nodes[0].prompt_ids),
                Example(node.prompt_ids, node.completion_ids, loss=SUPERVISED),
                replace(sampled, loss=TAUGHT, teacher_prompt_ids=[7, 8, *node.prompt_ids]),
                replace(sampled, loss=TAUGHT, teacher_prompt_ids=[9], weight=0.0),
            ]
            examples += [kinds[index % 7], kinds[(index + 3) % 7]]  # some share all their tokens
    return examples


def plain_loss(model, reference, teacher, examples):
    """Each formula written out, for one example at a time."""
    examples = [example for example in examples if example.trained_tokens]
    total = 0
    for example in examples:
        ids, peers = example.completion_ids, [one for one in examples if one.loss is example.loss]
        logprobs = plain_logprobs(model, example.prompt_ids, ids)
        old, correction = logprobs.detach(), 1
        if example.sampler_logprobs:
            correction = (old - torch.tensor(example.sampler_logprobs)).exp().clamp(max=1.2)
        if example.loss is SUPERVISED:
            values = -logprobs / sum(len(one.completion_ids) for one in peers)
        elif example.loss is TAUGHT:
            gain = plain_logprobs(teacher, example.teacher_prompt_ids, ids).detach() - old
            values = -gain * logprobs * correction / len(ids) / len(peers)
        else:
            ratio = (logprobs - old).exp()
            gap = plain_logprobs(reference, example.prompt_ids, ids).detach() - logprobs
            kl = (gap.exp() - gap - 1) * ratio
            values = -ratio * torch.tensor(example.advantage) * correction + 0.3 * kl
            values = values / example.trained_tokens / len(peers)
        total += example.weight * (values * torch.tensor(example.mask or 1)).sum()
    return total


@pytest.mark.parametrize(("pack_tokens", "share"), [(4096, True), (40, True), (40, False)])
def test_packed_gradients_equal_plain_ones_with_every_kind_of_example(pack_tokens, share):
    model, reference, teacher = (prepare(tiny_model(seed=seed), 1.0) for seed in range(3))
    expected = plain_loss(model, reference, teacher, every_kind())
    expected.backward()
    plain = gradients(model)
    options = {"pack_tokens": pack_tokens, "share": share, "max_sampler_ratio": 1.2}
    loss, _ = Update(every_kind(), Accelerator(cpu=True), **options).backward(
        model,
        reference=lambda: contextlib.nullcontext(reference),
        teacher=lambda: contextlib.nullcontext(teacher),
    )
    assert float(loss) == pytest.approx(expected.item(), abs=1e-4)
    torch.testing.assert_close(gradients(model), plain, rtol=1e-3, atol=1e-5)


def test_the_average_teacher_follows_the_policy_and_leaves_it_untouched(tmp_path):
    model = tiny_model()
    weight, teacher = model.model.norm.weight, AverageTeacher(model, rate=0.25)
    with torch.no_grad():
        weight.fill_(5.0)
    teacher.update()
    teacher.save(tmp_path)
    restored = AverageTeacher(model, rate=0.25)
    restored.load(tmp_path)
    with restored.in_place_of(model):
        assert set(weight.tolist()) == {2.0}
    assert set(weight.tolist()) == {5.0}
