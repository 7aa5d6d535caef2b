"""Prints, as JSON, what a version offers programs: options, flags, routes, recipes, signatures."""

import argparse
import contextlib
import dataclasses
import importlib
import inspect
import json
import sys
from unittest.mock import patch

from murphy.rewards import Scorer
from murphy.rewards.server import create_app
from murphy.scripts.main import COMMANDS
from murphy.train import MurphyConfig
from murphy.train.recipes import CONFIGS, read_recipe

# What packages export and the docs show, with the types that those take and return.
CALLABLES = """
rewards:RemoteScorer rewards:Scorer rewards:Task rewards:Verdict rewards:extract_code
rewards:load_tasks rewards:trl_reward rewards.scorer:BaseScorer train:MurphyTrainer
rollout.sampler:Sampler rollout.sampler:Request rollout.sampler:Completion rollout.prompts:Templates
rollout.prompts:Turn rollout.tree:Node rollout.tree:Tree rollout.growth:Grower rollout.codec:Codec
sandbox.suite:Suite sandbox.suite:Case sandbox.job:Job sandbox.job:Limits
evaluation.records:Protocol evaluation.records:Manifest evaluation.loop:Refiner
evaluation.evaluate:evaluate train.credit:assign_credit
"""


class Parsed(Exception):
    pass


def flags_of(command):
    def stop(parser, *_, **__):
        if parser.add_help:  # `train` reads --config with a parser of its own first
            raise Parsed(parser)
        return argparse.Namespace(config=[], num_generations=None), []

    with patch.object(argparse.ArgumentParser, "parse_known_args", stop):
        try:
            importlib.import_module(f"murphy.scripts.{command}").main([])
        except Parsed as parsed:
            actions = parsed.args[0]._actions
    return {flag: repr(action.default) for action in actions for flag in action.option_strings}


def signatures_of(spec):
    module, _, name = spec.partition(":")
    found = getattr(importlib.import_module(f"murphy.{module}"), name)
    members = {"": found}
    if inspect.isclass(found):
        members |= {key: value for key, value in inspect.getmembers(found) if key[0] != "_"}
        fields = getattr(found, "__dataclass_fields__", {})  # the constructor has these
        members = {key: value for key, value in members.items() if key not in fields}
    signatures = {}
    for key, member in members.items():
        signatures[key] = []
        with contextlib.suppress(TypeError, ValueError):
            signatures[key] = [
                [parameter.name, parameter.kind.name, parameter.default is not parameter.empty]
                for parameter in inspect.signature(member).parameters.values()
            ]
    return signatures


def surface():
    with Scorer(sys.executable) as scorer:
        paths = create_app(scorer).openapi()["paths"]
    recipes = sorted(CONFIGS.glob("*.yaml")) + sorted(CONFIGS.glob("parts/*.yaml"))
    return {
        "options": {
            item.name: repr(item.default)
            for item in dataclasses.fields(MurphyConfig)
            if item.default is not dataclasses.MISSING
        },
        "flags": {command: flags_of(command) for command in COMMANDS},
        "routes": {path: sorted(methods) for path, methods in paths.items()},
        "recipes": {str(path.relative_to(CONFIGS)): read_recipe(str(path)) for path in recipes},
        "signatures": {spec: signatures_of(spec) for spec in CALLABLES.split()},
    }


if __name__ == "__main__":
    print(json.dumps(surface()))
