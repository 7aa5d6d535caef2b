"""Turns a run into a model to ship: merged weights, tokenizer, prompts and a model card."""

from .folder import export_run
from .upload import push_export
from .weights import DTYPES

__all__ = ["DTYPES", "export_run", "push_export"]
