"""Which reads of a variable can get the value of one assignment."""

import ast
from collections.abc import Iterator

from stridewise.running.inside.source import LOOPS, Function, Source


def is_read(node: ast.Name | ast.Attribute) -> bool:
    return isinstance(node.ctx, ast.Load)


def scope_of(source: Source, node: ast.AST) -> ast.AST:
    return list(source.ancestors(node))[-1]


def later_reads(source: Source, target: ast.Name) -> Iterator[ast.Name]:
    """The reads that may get this value, and not that of another assignment to the name."""

    def moment(name: ast.Name) -> tuple[int, int]:
        """An assignment takes effect after its right side."""
        statement = next(it for it in source.ancestors(name) if isinstance(it, ast.stmt))
        is_assigned = isinstance(statement, ast.Assign) and not is_read(name)
        return (statement.end_lineno or 0, 2**31) if is_assigned else (name.lineno, name.col_offset)

    def blocks(node: ast.AST) -> set[ast.AST]:
        return {it for it in source.ancestors(node) if isinstance(it, (*LOOPS, ast.If, Function))}

    scope = scope_of(source, target)
    if any(isinstance(it, ast.Global) and target.id in it.names for it in ast.walk(scope)):
        scope = source.tree
    uses = [it for it in ast.walk(scope) if isinstance(it, ast.Name) and it.id == target.id]
    others = [it for it in uses if not is_read(it) and it is not target]
    others = [it for it in others if not isinstance(source.parents[it], ast.AugAssign)]
    for read in filter(is_read, uses):
        certain = [it for it in others if moment(it) < moment(read) and blocks(it) <= blocks(read)]
        if moment(target) < moment(read):
            is_reached = all(moment(it) < moment(target) for it in certain)
        else:  # in a later iteration, a later call, or a comprehension
            shared = {it for it in blocks(target) & blocks(read) if isinstance(it, LOOPS)}
            is_elsewhere = scope_of(source, read) is not scope_of(source, target)
            is_inline = any(isinstance(it, ast.comprehension) for it in source.ancestors(target))
            is_repeated = any(all(loop not in blocks(it) for it in certain) for loop in shared)
            is_reached = is_elsewhere or is_inline or is_repeated
        if is_reached:
            yield read
