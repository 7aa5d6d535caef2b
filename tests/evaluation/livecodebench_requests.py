"""Prints what LiveCodeBench's own code asks of a model, in the form that test_official.py keeps.

LiveCodeBench is not on PyPI, so run this in a clone of it: python PATH/TO/THIS ROWS.jsonl.gz
"""

import gzip
import hashlib
import json
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock


def digest(conversations):
    return hashlib.sha256(json.dumps(conversations, sort_keys=True).encode()).hexdigest()[:32]


if __name__ == "__main__":
    with gzip.open(sys.argv.pop()) as file:
        problems = [SimpleNamespace(**json.loads(line)) for line in file]
    sys.path.insert(0, "")
    sys.modules.update(anthropic=MagicMock(), datasets=MagicMock(), torch=MagicMock())
    from lcb_runner.lm_styles import LMStyle
    from lcb_runner.prompts.code_generation import format_prompt_generation
    from lcb_runner.runner.parser import get_args

    args = get_args()
    print(digest([format_prompt_generation(problem, LMStyle.OpenAIChat) for problem in problems]))
    print((args.max_tokens, args.temperature, args.top_p, set(args.stop)))
