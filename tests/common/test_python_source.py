import gc
import time
from concurrent.futures import ThreadPoolExecutor

from murphy.common.python_source import parse_module


def test_threads_that_take_turns_during_a_collection_all_get_their_trees():
    source = "x = [" + "[1, [2]], " * 1000 + "]"

    def parse_at(depth):
        return parse_at(depth - 1) if depth else parse_module(source)

    def let_another_thread_run(phase, info):
        time.sleep(0.0001)

    gc.callbacks.append(let_another_thread_run)
    try:
        with ThreadPoolExecutor(4) as pool:
            trees = list(pool.map(parse_at, range(8)))
    finally:
        gc.callbacks.remove(let_another_thread_run)
    assert [len(tree.body[0].value.elts) for tree in trees] == [1000] * 8
