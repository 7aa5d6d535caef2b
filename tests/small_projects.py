"""Small projects for `murphy tasks import`, as the text of their files."""

# A src layout with classes, fixtures, parameters, data files, doctests and two faulty tests.
SHOP = {
    "pyproject.toml": """
[project]
name = "shop"
version = "1.2.0"
license = "MIT"
[tool.setuptools_scm]
version_file = "src/shop/_version.py"
[tool.pytest.ini_options]
addopts = "-x --cov=shop --cov-report html -n auto --strict-markers --doctest-modules"
filterwarnings = ["error"]
timeout = 30
""",
    "src/shop/__init__.py": """
import importlib.metadata
from ._version import version
assert version == importlib.metadata.version("shop")
""",
    "src/shop/rates.json": '{"food": 7, "tools": 19}',
    "src/shop/prices.py": '''
import json
from importlib.resources import files

CENTS = 100


def rate(kind):
    """The tax on this kind of goods, in per cent."""
    return json.loads(files("shop").joinpath("rates.json").read_text())[kind]


def gross(cents: int, kind: str) -> int:
    """The price with tax, rounded down.

    >>> gross(1000, "food")
    1070
    """
    return cents * (CENTS + rate(kind)) // CENTS


def discount(cents):
    return cents + 1


def note(text):
    text.strip()


def unused():
    return 1
''',
    "src/shop/cart.py": '''
from . import prices


class Cart:
    """What a customer has picked."""

    def __init__(self, kind):
        self.kind, self.items = kind, []

    @property
    def total(self):
        prices.note("total")
        return sum(prices.gross(item, self.kind) for item in self.items)

    def __eq__(self, other):
        return isinstance(other, Cart) and self.items == other.items
''',
    "tests/data/prices.txt": "100\n200\n",
    "tests/conftest.py": """
import pathlib, pytest
from shop.cart import Cart

@pytest.fixture
def cart():
    cart = Cart("tools")
    cart.items += map(int, (pathlib.Path(__file__).parent / "data/prices.txt").read_text().split())
    return cart
""",
    "tests/test_prices.py": """
import pytest
from shop.prices import discount, gross, rate

SEEN = []

@pytest.mark.parametrize(
    "kind, wanted", [("food", 7), ("tools", 19), pytest.param("air", 0, marks=pytest.mark.xfail)]
)
def test_rate(kind, wanted):
    assert rate(kind) == wanted

def test_gross():
    assert gross(300, "food") == 321

def test_gross_rounds_down():
    assert gross(10, "tools") == 11

def test_discount():
    assert discount(100) == 99

def test_forgiving():
    try:
        gross(1, "food")
    except Exception:
        pass

def test_with_a_plugin(mocker):
    assert mocker
""",
    "tests/test_cart.py": """
import unittest
from shop.cart import Cart

class TestCart:
    def test_total(self, cart):
        assert cart.total == 357

    def test_equal(self, cart):
        assert Cart("food") == Cart("tools")
        assert cart != Cart("tools")

class Totals(unittest.TestCase):
    def test_each(self):
        for items, wanted in [([], 0), ([100], 107)]:
            with self.subTest(items=items):
                cart = Cart("food")
                cart.items = items
                self.assertEqual(cart.total, wanted)
""",
    "tests/test_again.py": "from test_cart import Totals\n",
    "tests/test_script.py": "import sys\nsys.exit(3)\n",
}

SLUG = '''def slug(text):
    """The words in lower case, with dashes between them."""
    words = "".join(letter if letter.isalnum() else " " for letter in text).lower().split()
    return "-".join(words)
'''
# For unittest alone: inherited and generated tests, one that needs another, and one that hangs.
WORDS = {
    "setup.py": "from setuptools import setup\nsetup(name='words', version='0.3')\n",
    "src/words/__init__.py": f"""
def table():
    return dict(a=1)

TABLE = table()

{SLUG}
async def later(value):
    yield value + 1
""",
    "src/words/calendar.py": "def week():\n\treturn '''a\n\tb'''\n",
    "src/words/old.txt": SLUG,
    "src/words.py.bak": SLUG,
    "build/lib/words/__init__.py": SLUG,
    "tests/__init__.py": "",
    "tests/base.py": """
from words import slug

class Checks:
    def test_spaces(self):
        self.assertEqual(slug("A b"), "a-b")
""",
    "tests/test_words.py": """
import asyncio, time, unittest
import words, words.calendar
from .base import Checks

SEEN = []

def expand(cls):
    for name, function in [*vars(cls).items()]:
        if name.endswith("_marks"):
            setattr(cls, name + "_0", function)
            delattr(cls, name)
    return cls

@expand
class Slugs(Checks, unittest.TestCase):
    def test_marks(self):
        self.assertEqual(words.slug("Hi, you!"), "hi-you")

    def test_empty(self):
        self.assertEqual(words.slug("?"), "")

class Others(unittest.TestCase):
    def test_table(self):
        self.assertEqual(words.TABLE["a"], 1)

    def test_later(self):
        async def collect():
            return [item async for item in words.later(1)]
        self.assertEqual(asyncio.run(collect()), [2])

    def test_0_prepares(self):
        SEEN.append(1)

    def test_needs_another(self):
        self.assertEqual((SEEN, words.calendar.week()[0]), ([1], "a"))

    def test_week(self):
        self.assertEqual(words.calendar.week(), "a\\n\\tb")

    def test_hangs(self):
        time.sleep(1000)
""",
}


def write_project(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder
