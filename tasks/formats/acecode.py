"""AceCode: a question and a list of asserts, which a model wrote."""

from . import plain
from .base import Format, has

FORMAT = Format(
    name="AceCode",
    columns=("id", "question", "test_cases", "inferences", "context_messages"),
    fits=lambda record: has(record, "question", "test_cases", "inferences"),
    read=plain.read,
    consumed=(*plain.COLUMNS, "inferences"),  # dozens of answers a row: too bulky for metadata
    on_flaw="leave_out",
)
