"""What `--dry_run` prints: the options, the rollout and context budgets, and the memory plan."""

import copy
import math
import warnings
from typing import Any

import yaml

from ...common.errors import InputError
from ...common.hub import HubError
from ...environments.needs import objection_to
from ...models.loading import locate
from ..config.catalog import options_of
from ..config.murphy_config import MurphyConfig
from ..planning.memory import MemoryPlan, plan_memory
from ..planning.memory_use import CHARACTERS_PER_TOKEN
from .attempt_setup import AttemptSetup
from .given import Given
from .plan import Plan


def dry_run(args: MurphyConfig) -> str:
    """The whole description. With `gpus`, the memory plan needs neither tasks nor a tokenizer."""
    if not (args.gpus and args.model_name_or_path):
        return describe(Plan(args))
    folder = locate(args.model_name_or_path, args.model_revision, weights=False)
    if args.train_tasks and any(folder.glob("tokenizer*")):
        try:
            return describe(Plan(args))
        except HubError as error:
            warnings.warn(f"only the memory is planned: {error}", stacklevel=2)
    AttemptSetup(copy.copy(args), Given())  # the user's code is checked all the same
    return _with_memory({}, plan_memory(args))


def describe(plan: Plan) -> str:
    """The run as YAML: our options, and the inherited ones that are set; then the estimates."""
    config, options = plan.store.config, options_of(type(plan.args))
    shown = {
        name: config[name]
        for name, option in options.items()
        if option.is_ours or name == "seed" or option.is_changed(config[name])
    }
    sections = {"options": shown, "rollouts": _rollouts(plan), "context": _context(plan)}
    return _with_memory(sections, plan.memory())


def _with_memory(sections: dict[str, Any], memory: MemoryPlan) -> str:
    """The verdict is the last line, however long."""
    sections = sections | {"memory estimate, GiB": memory.as_dict(), "verdict": memory.verdict}
    return yaml.safe_dump(sections, sort_keys=False, width=math.inf).rstrip()


def _rollouts(plan: Plan) -> dict[str, Any]:
    args, allocation = plan.args, plan.pieces.allocation
    fewest, most = allocation.first_answers, allocation.budget
    prompts = args.prompts_per_step * math.ceil(args.max_steps / args.num_iterations)
    rounds = getattr(plan.pieces.task_sampler, "max_rounds", 1)
    return {
        "sampler": plan.sampler_kind,
        "environment": ", ".join(plan.setup.summary(plan.train_tasks)),
        "sandbox": "needed" if plan.needs_sandbox else "not needed",
        "tasks": f"{len(plan.train_tasks)} for training, {len(plan.eval_tasks)} for evaluation",
        "a prompt": f"{fewest} to {most}",
        "a step": f"{fewest * args.prompts_per_step} to {most * args.prompts_per_step * rounds}",
        f"in {args.max_steps} steps": f"{fewest * prompts} to {most * prompts * rounds}",
        "generated tokens, at most": most * prompts * rounds * args.max_completion_length,
    }


def _context(plan: Plan) -> dict[str, Any]:
    args, chat_format = plan.args, plan.prompter.prompt_format
    environment = plan.setup.environment
    tasks = [task for task in plan.train_tasks if not objection_to(environment, task)]
    if not tasks:
        reason = objection_to(environment, plan.train_tasks[0])
        raise InputError(f"none of the train_tasks is usable; the first because {reason}")
    lengths = sorted(len(chat_format.encode(plan.prompts.opening(task))) for task in tasks)
    a_retry = args.max_completion_length + args.feedback_budget // CHARACTERS_PER_TOKEN
    retries = plan.pieces.allocation.turns - 1
    room = chat_format.context_length - args.max_completion_length
    return {
        "limit": chat_format.context_length,
        "room for a prompt": room,
        "first prompt": f"median {lengths[len(lengths) // 2]}, longest {lengths[-1]}",
        "tasks that do not fit": sum(length > room for length in lengths),
        "last turn's prompt before trimming, about": lengths[-1] + a_retry * retries,
    }
