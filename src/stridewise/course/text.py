"""A Python file as text: reading a learner's, comparing two, and tidying one that we derive."""

import ast
import json
import re
import warnings


def decode(source: bytes) -> str:
    """The text of a learner's file, however their editor saved it, with uniform line ends."""
    text = source.decode(json.detect_encoding(source), errors="replace")
    return re.sub(r"\r+\n|\r", "\n", text.lstrip("\ufeff"))


def same_code(source: bytes, starter: str) -> bool:
    """Whether two files differ only in layout, comments and docstrings."""
    try:
        text = decode(source)
        with warnings.catch_warnings(action="ignore"):
            return text == starter or _skeleton(text) == _skeleton(starter)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False


def _skeleton(text: str) -> str:
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef) and (
            ast.get_docstring(node) is not None
        ):
            del node.body[0]
    return ast.dump(tree)


def without_unused_imports(text: str) -> str:
    """An import that only other answers use would give those answers away."""
    tree, lines = ast.parse(text), text.splitlines(keepends=True)
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    used.add("torch")  # it gives nothing away, and a learner expects it
    for node in reversed(tree.body):
        if isinstance(node, ast.Import | ast.ImportFrom):
            needed = [it for it in node.names if (it.asname or it.name.partition(".")[0]) in used]
            if needed != node.names:
                pruned = type(node)(**{**vars(node), "names": needed})
                line = [f"{ast.unparse(pruned)}\n"] if needed else []
                lines[node.lineno - 1 : node.end_lineno] = line
    # Close up the gaps as the formatter would.
    gap = r'(import .*|""")\n{3,}(?=import |from |#|\w+ = )'
    return re.sub(r"\n{4,}", "\n\n\n", re.sub(gap, r"\1\n\n", "".join(lines)))
