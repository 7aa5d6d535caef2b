"""An environment with a tool: explore a SQLite database, then answer with one query."""

import random
import sqlite3
import time
from contextlib import closing

from murphy.environments import Environment, Outcome, Trial

_MAY = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION}  # no write, no ATTACH
_SHOWN, _HIDDEN = 0, 1  # a query is judged on other data than it saw, so a constant fails


def rows_of(sql: str, seed: int, most: int = 100) -> list[tuple] | str:
    """The first rows of a query on a fresh database, or its error. It gets a second of CPU."""
    draw, deadline = random.Random(seed).randrange, time.thread_time() + 1
    orders = [(n, ("Ada", "Bo", "Cy")[draw(3)], draw(1, 500), draw(1, 13)) for n in range(40)]
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE orders (id, customer, amount, month)")
        database.executemany("INSERT INTO orders VALUES (?, ?, ?, ?)", orders)
        database.set_authorizer(lambda action, *_: 0 if action in _MAY else sqlite3.SQLITE_DENY)
        database.set_progress_handler(lambda: time.thread_time() > deadline, 10)
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 1000)  # bytes in a value
        try:
            return database.execute(sql).fetchmany(most)
        except (sqlite3.Error, ValueError) as error:
            return f"Error: {error}"


def query(sql: str) -> str:
    """Run a query on the SQLite database, and see its first rows.

    Args:
        sql: One SELECT statement. The table sqlite_master lists the tables.
    """
    return str(rows_of(sql, _SHOWN, most=5))[:1000]


class Sql(Environment):
    """Each row has a `question`, and the `sql` that answers it."""

    def prompt(self, task) -> str:
        return f"{task.prompt}\n\nLook at the database, then reply with one SQL query alone."

    def tools(self, trial: Trial) -> list:
        return [query]

    def extract(self, trial: Trial) -> str:
        return (trial.answer or "").rpartition("```sql")[2].partition("```")[0].strip()

    def judge_visible(self, trial: Trial) -> Outcome | None:
        rows = rows_of(trial.made, _SHOWN)
        return Outcome(False, feedback=rows) if isinstance(rows, str) else None

    def judge(self, trial: Trial) -> Outcome:
        given, expected = (
            rows_of(sql, _HIDDEN) for sql in (trial.made, trial.task.metadata["sql"])
        )
        is_right = isinstance(given, list) and given == expected
        return Outcome(is_right, feedback="" if is_right else "The query gives other rows.")
