import sys

import pytest

from murphy.rewards import Scorer


@pytest.fixture(scope="module")
def shared():
    with Scorer(sys.executable, timeout=20, judge="shared") as scorer:
        yield scorer
