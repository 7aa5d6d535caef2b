"""Tiny random models with a byte-level tokenizer, and what it takes to train them."""

import importlib.util
import random
import signal
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedTokenizerFast,
    TrainerCallback,
)

from murphy.common.files import read_journal
from murphy.rollout.tree import Node, Tree
from murphy.train import MurphyConfig

ON_GPU = {"use_cpu": False, "use_vllm": False}  # training options, with the transformers sampler
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

# What sets an architecture apart. OLMo-3's window is shorter than any task's prompt.
EXTRAS = {
    "mistral": {"sliding_window": None},
    "olmo3": {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 16},
    "qwen3_moe": {
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
        "norm_topk_prob": True,
    },
    "qwen3_5": {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 2,
        "linear_key_head_dim": 64,  # the least that vLLM takes on a CPU
        "linear_value_head_dim": 64,
        "tie_word_embeddings": True,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 10000.0,
            "partial_rotary_factor": 0.25,
            "mrope_section": [2, 1, 1],
            "mrope_interleaved": True,
        },
    },
}


class After(TrainerCallback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_end(self, args, state, control, **_):
        if state.global_step == self.step:
            self.action()


def byte_tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    special = {
        "eos_token": "<|im_end|>",
        "pad_token": "<|endoftext|>",
        "extra_special_tokens": ["<|im_start|>"],
    }
    return PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=CHATML, **special)


def trl_templates():
    """The files of the published chat templates that TRL ships, by name."""
    files = Path(importlib.util.find_spec("trl").origin).parent.glob("chat_templates/*.jinja")
    return {path.stem: path for path in sorted(files) if "training" not in path.stem}


def trl_template(name):
    return trl_templates()[name].read_text()


def tool_tokenizer(template="qwen3", specials=()):
    """The byte tokenizer with a template that has tools. Real TRL takes it too."""
    tokenizer = byte_tokenizer()
    tokenizer.chat_template, tokenizer.bos_token = trl_template(template), "<|im_start|>"
    tokenizer.add_tokens(["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"])
    tokenizer.add_tokens(list(specials), special_tokens=True)
    return tokenizer


def tiny_model(kind="qwen3", seed=0, **overrides):
    tokenizer = byte_tokenizer()
    sizes = {
        "vocab_size": 320,
        "hidden_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": 1024,
    }
    if kind != "gpt2":
        sizes |= {
            "intermediate_size": 128,
            "num_key_value_heads": 2,
            "head_dim": 32,
            "tie_word_embeddings": kind == "qwen3",
        }
    ids = {
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
        "bos_token_id": None,
    }
    settings = sizes | ids | EXTRAS.get(kind, {}) | {"initializer_range": 0.06} | overrides
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(
        AutoConfig.for_model("qwen3_5_text" if kind == "qwen3_5" else kind, **settings)
    )


def with_vision_tower(model):
    """Qwen3.5 as it is published: a nested `text_config`, and other names for the weights."""
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 1}
    vision |= {"out_hidden_size": 128, "patch_size": 2, "num_position_embeddings": 4}
    whole = AutoModelForImageTextToText.from_config(
        AutoConfig.for_model(
            "qwen3_5",
            text_config=model.config.to_dict(),
            vision_config=vision,
            tie_word_embeddings=model.config.tie_word_embeddings,
        )
    )
    whole.model.language_model.load_state_dict(model.model.state_dict())
    return whole


def save_tiny_model(kind, folder):
    """Its generation config has a second end-of-text id, and settings that training must ignore."""
    model, tokenizer = tiny_model(kind), byte_tokenizer()
    if kind == "qwen3_5":
        model = with_vision_tower(model)
    ends = [tokenizer.eos_token_id, tokenizer.pad_token_id]
    model.generation_config.update(
        do_sample=True,
        temperature=0.3,
        top_k=5,
        top_p=0.5,
        repetition_penalty=1.5,
        eos_token_id=ends,
    )
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def low_ids(task, node):
    """A random model passes no test, so this reward gives its groups a signal."""
    return sum(token < 128 for token in node.completion_ids) / len(node.completion_ids)


def options(model, output_dir, **overrides):
    return {
        "model_name_or_path": str(model),
        "output_dir": str(output_dir),
        "train_tasks": "starter:train",
        "reward_funcs": [f"{__file__}:low_ids"],
        "num_generations": [3, 2],
        "prompts_per_step": 2,
        "max_completion_length": 12,
        "max_steps": 2,
        "learning_rate": 1e-3,
        "check_repeats": 1,
        "report_to": "none",
        "use_cpu": True,
        **overrides,
    }


def config(model, output_dir, **overrides):
    return MurphyConfig(**options(model, output_dir, **overrides))


def arguments(model, output_dir, **overrides):
    pairs = options(model, output_dir, **overrides).items()
    return [
        str(word)
        for name, value in pairs
        for word in (f"--{name}", *(value if isinstance(value, list) else [value]))
    ]


def random_trees(seed=0, count=2, vocabulary=4):
    """With few distinct tokens, sequences share prefixes by chance. Some siblings are identical."""
    rng = random.Random(seed)

    def tokens(fewest, most):
        return [rng.randrange(vocabulary) for _ in range(rng.randint(fewest, most))]

    def group(parent, prompt, size):
        answers = [tokens(1, 9) for _ in range(size)]
        return [
            Node(
                f"{parent}{index}", prompt, answer, [-5.5] * len(answer), advantage=rng.gauss(0, 1)
            )
            for index, answer in enumerate([*answers, answers[0]])
        ]

    trees = []
    for index in range(count):
        first = group("", tokens(1, 20), 3)
        children = [
            child
            for node in first[:2]
            for child in group(
                f"{node.id}.", node.prompt_ids + node.completion_ids[:3] + tokens(0, 6), 2
            )
        ]
        trees.append(Tree(f"task-{index}", 2, first + children))
    return trees


def plain_logprobs(model, prompt_ids, completion_ids, temperature=1.0):
    ids = torch.tensor([prompt_ids + completion_ids], device=model.device)
    logits = model(input_ids=ids).logits[0, len(prompt_ids) - 1 : -1]
    return (
        (logits.float() / temperature)
        .log_softmax(-1)
        .gather(1, ids[0, len(prompt_ids) :, None])[:, 0]
    )


def gradients(model):
    found = {
        name: value.grad.clone()
        for name, value in model.named_parameters()
        if value.grad is not None
    }
    model.zero_grad()
    assert any(value.abs().max() > 1e-5 for value in found.values())
    return found


def weights_in(folder):
    from safetensors.torch import load_file

    return load_file(next(folder.glob("*model.safetensors")))


def trees_in(folder, step=None):
    """A run's stored trees: those of one step, or of all."""
    steps = [step] if step else folder.tree_steps()
    return [Tree.from_json(row) for one in steps for row in read_journal(folder.trees(one))]


def stop_after(step):
    return [After(step, lambda: signal.raise_signal(signal.SIGTERM))]
