"""An environment with a tool: explore a SQLite database, then answer with one query."""

import random
import sqlite3
import time
from contextlib import closing

from murphy.environments import Environment, Outcome, Trial


def _authorize(action: int, _: object, name: str | None, *__: object) -> int:
    reads = action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION)
    can_hang = name in ("printf", "format")  # nothing interrupts one call of these
    return sqlite3.SQLITE_OK if reads and not can_hang else sqlite3.SQLITE_DENY


def rows_of(sql: str, seed: int, most: int = 100) -> list[tuple] | str:
    """The first rows of a query on a fresh database, or its error. It gets a second of CPU."""
    sql = sql.rpartition("```sql")[2].partition("```")[0]  # without any fence around it
    draw, deadline = random.Random(seed).randrange, time.thread_time() + 1
    orders = [(n, ("Ada", "Bo", "Cy")[draw(3)], draw(1, 500), draw(1, 13)) for n in range(40)]
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE orders (id, customer, amount, month)")
        database.executemany("INSERT INTO orders VALUES (?, ?, ?, ?)", orders)
        database.set_authorizer(_authorize)  # so it cannot write, or attach a file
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
    return str(rows_of(sql, seed=0, most=5))[:1000]


class Sql(Environment):
    """Each row has a `prompt`, which asks for one query, and the `sql` that answers it."""

    def tools(self, trial: Trial) -> list:
        """What the model may call."""
        return [query]

    def judge_visible(self, trial: Trial) -> Outcome | None:
        """A user could see that a query fails, but not whether it is right."""
        rows = rows_of(trial.made, seed=0)
        return Outcome(False, feedback=rows) if isinstance(rows, str) else None

    def judge(self, trial: Trial) -> Outcome:
        """Run it on other data than the model has seen, so that a constant fails."""
        rows, expected = rows_of(trial.made, seed=1), rows_of(trial.task.metadata["sql"], seed=1)
        return Outcome(solved=isinstance(rows, list) and rows == expected)
