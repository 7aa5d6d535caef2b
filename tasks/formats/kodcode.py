"""KodCode: pytest functions, before which its authors put `from solution import *`."""

from dataclasses import replace

from ...common.records import Record
from .. import fields
from ..suites import defined_names, read_code, signatures
from ..task import Task
from . import plain
from .base import PROMPT, REFERENCE, Format, has


def _read(record: Record) -> Task:
    name = fields.column(record, *plain.ANY_TESTS)
    if name not in plain.TESTS or not isinstance(fields.nested(record.fields[name or ""]), str):
        return plain.read(record)  # its online-judge problems have cases
    prompt = fields.text(record, *PROMPT, required=True)
    reference = fields.text(record, *REFERENCE)
    info = [item for item in fields.items(record, "test_info") if isinstance(item, dict)]
    names = fields.words(record, "entry_point") or [item.get("function_name") for item in info]
    suite, corrected = read_code(
        fields.text(record, *plain.TESTS, required=True),
        provided=tuple(map(str, names)),
        module=fields.text(record, "module").strip() or "solution",
        star=True,
    )
    declarations = [
        str(item.get("function_declaration") or f"def {item.get('function_name')}(...):")
        for item in info
    ]
    if not names:  # `test_info` is empty where the answer has a class
        used = tuple(name for name in defined_names(reference) if name in suite.source)
        suite = replace(suite, provided=used)
        declarations = signatures(reference, used) if used else []
    if declarations:
        prompt += "\n\nDefine:\n```python\n" + "\n".join(declarations) + "\n```"
    return Task("", prompt, suite, reference, corrected=corrected)


FORMAT = Format(
    name="KodCode",
    columns=("question_id", "question", "solution", "test", "test_info"),
    fits=lambda record: has(record, "test_info") and plain.FORMAT.fits(record),
    read=_read,
    consumed=plain.COLUMNS,
    on_flaw="mark",  # leaving rows out here would change the named set's splits
)
