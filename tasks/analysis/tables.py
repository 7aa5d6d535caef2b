"""Turns a loop over a written-out table of cases into one call for each row.

The table may be a list, a tuple or a dict, in place or under a name, and may pass through `zip`
and `enumerate`. Any loop for which that might change the meaning stays as it is.
"""

import ast
from collections import Counter
from collections.abc import Iterator

from . import syntax


class _Verbatim(str):
    """Source text that `ast.unparse` writes as it is, when it stands as a constant."""

    __repr__ = str.__str__


class Tables:
    """The tables of one test file, and the functions that its loops have become."""

    def __init__(self, source: str, tree: ast.Module, scopes: list[list[ast.stmt]]) -> None:
        """`scopes` are the blocks whose loops may be unrolled."""
        self.functions: list[ast.FunctionDef] = []
        self._lines = source.encode().splitlines()  # the tree counts columns in bytes
        self._stores: Counter[str] = Counter()
        self._loads: Counter[str] = Counter()  # that no unrolled loop has replaced
        self._harmless_loads: Counter[str] = Counter()
        self._definitions: dict[str, ast.Assign | ast.AnnAssign] = {}
        self._unrolled: set[str] = set()
        self._read_later: dict[ast.stmt, set[str]] = {}
        blocks = [syntax.unguarded(scope) for scope in scopes]
        if any(isinstance(item, ast.For) for block in blocks for item in block):
            self._count_names(tree)
            for block in blocks:
                self._scan(block, tree, scopes)

    def unroll(self, loop: ast.stmt) -> list[ast.stmt] | None:
        """One statement for each row, or None if this is not a loop over a table."""
        if not isinstance(loop, ast.For) or loop.orelse or loop not in self._read_later:
            return None
        rows = self._rows(loop.iter)
        if not rows or self._read_later[loop]:
            return None
        names_in_rows = [self._names_in(row) for row in rows]
        if not all(self._is_fixed(name) for names in names_in_rows for name in names):
            return None
        if any(isinstance(jump, ast.Break | ast.Return) for _, jump in _jumps(loop)):
            return None
        for block, jump in list(_jumps(loop)):
            block[block.index(jump)] = ast.Return()

        parameters = _match(loop.target, loop.target) or []
        arguments = [_match(loop.target, row) for row in rows]
        names = [syntax.last_name(parameter) for parameter in parameters]
        if None in arguments or not all(names) or len(set(names)) < len(names):
            unpack = ast.Assign([loop.target], ast.Name("_row", ast.Load()))
            loop.body.insert(0, ast.copy_location(unpack, loop))
            names, arguments = ["_row"], [[row] for row in rows]
        function = syntax.function_of(f"check_row_{len(self.functions) + 1}", loop.body, names)
        self.functions.append(function)
        used = _iterated_names(loop.iter)
        self._loads.subtract(used)
        self._harmless_loads.subtract(used)
        self._unrolled.update(used)
        callee = ast.Name(function.name, ast.Load())
        calls: list[ast.stmt] = []
        for values, names_in_row in zip(arguments, names_in_rows, strict=True):
            values = values or []
            values = values if names_in_row else list(map(self._verbatim, values))
            calls.append(ast.Expr(ast.Call(callee, values, [])))
        return calls

    def is_spent(self, statement: ast.stmt) -> bool:
        """Whether it defines a table that nothing reads any more."""
        if not isinstance(statement, ast.Assign | ast.AnnAssign):
            return False
        name = _assigned_name(statement)
        return name in self._unrolled and not self._loads[name]

    def _verbatim(self, node: ast.expr) -> ast.expr:
        """Written-out data as one node, since tables may have millions and are walked often."""
        is_on_one_line = hasattr(node, "lineno") and node.lineno == node.end_lineno
        if not is_on_one_line or not isinstance(node, ast.List | ast.Tuple | ast.Dict):
            return node
        text = self._lines[node.lineno - 1][node.col_offset : node.end_col_offset]
        return ast.Constant(_Verbatim(text.decode()))

    def _names_in(self, row: ast.expr) -> list[str]:
        return [node.id for node in syntax.walk(row) if isinstance(node, ast.Name)]

    def _count_names(self, tree: ast.Module) -> None:
        for node in syntax.walk(tree):
            if isinstance(node, ast.Name):
                (self._loads if isinstance(node.ctx, ast.Load) else self._stores)[node.id] += 1
            elif isinstance(node, ast.For):
                self._harmless_loads.update(_iterated_names(node.iter))
            elif isinstance(node, ast.Call) and syntax.root_name(node) == "len":
                self._harmless_loads.update(getattr(item, "id", "") for item in node.args)

    def _scan(self, block: list[ast.stmt], tree: ast.Module, scopes: list[list[ast.stmt]]) -> None:
        """Find the block's tables, and for each loop the variables that outlive it."""
        helpers = [
            item
            for item in (*tree.body, *block)
            if isinstance(item, syntax.Definition) and not any(item.body is s for s in scopes)
        ]
        read_by_helpers = set().union(*map(syntax.read_names, helpers))
        live: set[str] = set()
        for statement in reversed(block):
            if isinstance(statement, ast.For):
                variables = syntax.bound_names(statement.target)
                self._read_later[statement] = variables & live | variables & read_by_helpers
            if isinstance(statement, ast.Assign | ast.AnnAssign):
                self._definitions[_assigned_name(statement)] = statement
                live.discard(_assigned_name(statement))
                if self._is_table_only(_assigned_name(statement)):
                    continue  # it may be large, and `_is_fixed` will look at what it reads
            live |= syntax.live_names([statement])

    def _is_table_only(self, name: str) -> bool:
        return self._stores[name] == 1 and 0 < self._loads[name] == self._harmless_loads[name]

    def _rows(self, node: ast.expr | None) -> list[ast.expr] | None:
        node = self._resolved(node)
        if isinstance(node, ast.List | ast.Tuple):
            return None if any(isinstance(row, ast.Starred) for row in node.elts) else node.elts
        if not isinstance(node, ast.Call):
            return None
        if isinstance(node.func, ast.Attribute) and node.func.attr == "items":
            table = self._resolved(node.func.value)
            if not isinstance(table, ast.Dict) or None in table.keys:
                return None
            # Of two entries with one key, the later value counts.
            entries = zip(filter(None, table.keys), table.values, strict=True)
            return list({ast.dump(key): _tuple(key, value) for key, value in entries}.values())
        function = getattr(node.func, "id", "")
        if function == "enumerate" and node.args and (rows := self._rows(node.args[0])):
            given = [*node.args[1:], *(keyword.value for keyword in node.keywords)]
            start = getattr(given[0], "value", None) if given else 0
            if isinstance(start, int):
                return [_tuple(ast.Constant(index), row) for index, row in enumerate(rows, start)]
        if function == "zip":
            columns = [self._rows(argument) or [] for argument in node.args]
            if not node.keywords or len(set(map(len, columns))) == 1:
                return [_tuple(*cells) for cells in zip(*columns, strict=False)]
        return None

    def _resolved(self, node: ast.expr | None) -> ast.expr | None:
        if isinstance(node, ast.Name) and node.id in self._definitions:
            return self._definitions[node.id].value if self._is_table_only(node.id) else None
        return node

    def _is_fixed(self, name: str) -> bool:
        """Whether a name in a row has the same value whenever the row is evaluated."""
        if not self._stores[name]:
            return True
        definition = self._definitions.get(name)
        value = definition.value if definition and self._stores[name] == 1 else None
        return value is not None and syntax.is_immutable(value)


def _assigned_name(statement: ast.Assign | ast.AnnAssign) -> str:
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    return getattr(targets[0], "id", "") if len(targets) == 1 else ""


def _iterated_names(node: ast.expr) -> list[str]:
    """The tables that a loop over this expression only reads."""
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("zip", "enumerate"):
        return [name for argument in node.args for name in _iterated_names(argument)]
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return _iterated_names(node.func.value) if node.func.attr == "items" else []
    return [node.id] if isinstance(node, ast.Name) else []


def _jumps(owner: ast.AST, nested: bool = False) -> Iterator[tuple[list[ast.stmt], ast.stmt]]:
    """Each `return` in a loop, and each `break` and `continue` that is its own, with its block."""
    for name in syntax.BLOCKS:
        block = getattr(owner, name, [])
        for item in block:
            is_own_jump = isinstance(item, ast.Break | ast.Continue) and not nested
            if is_own_jump or isinstance(item, ast.Return):
                yield block, item
            elif not isinstance(item, syntax.Definition):
                yield from _jumps(item, nested or isinstance(item, ast.For | ast.While))


def _match(target: ast.expr, value: ast.expr) -> list[ast.expr] | None:
    """The part of `value` for each name in `target`, if it is written in the same shape."""
    if isinstance(target, ast.Name):
        return [value]
    if not (isinstance(target, ast.Tuple | ast.List) and isinstance(value, ast.Tuple | ast.List)):
        return None
    if len(target.elts) != len(value.elts) or any(isinstance(v, ast.Starred) for v in value.elts):
        return None
    parts = list(map(_match, target.elts, value.elts))
    return None if None in parts else [item for part in parts for item in part or ()]


def _tuple(*items: ast.expr) -> ast.expr:
    return ast.Tuple(list(items), ast.Load())
