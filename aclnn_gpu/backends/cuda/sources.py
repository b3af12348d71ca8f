"""What a Triton kernel is made from, so that edits to anything else leave its cached code valid."""

import ast
import functools
from pathlib import Path

from ...core import sampling

_KERNELS = Path(__file__).parent.parent.parent / "kernels/gpu"


@functools.cache
def sources_of(function: str) -> str:
    """The syntax of a "module.function" and of all that it names, less comments and docstrings."""
    found: dict[tuple[str, str], str] = {}
    wanted = [(*function.split("."),), ("elements", "look_up")]  # printed formulas may call the second
    while wanted:
        module, name = place = wanted.pop()
        if place not in found and (node := _definitions(module).get(name)):
            if isinstance(node, tuple):
                wanted.append(node)
            else:
                found[module, name] = ast.unparse(node)
                wanted += [(module, inner.id) for inner in ast.walk(node) if isinstance(inner, ast.Name)]
    return repr((found, {name: value for name, value in vars(sampling).items() if name.isupper()}))


@functools.cache
def _definitions(module: str) -> dict[str, ast.AST | tuple[str, str]]:
    """Each name's statement, or where it is imported from."""
    found: dict[str, ast.AST | tuple[str, str]] = {}
    for node in ast.parse((_KERNELS / f"{module}.py").read_text()).body:
        if isinstance(node, ast.FunctionDef):
            node.body = node.body[bool(ast.get_docstring(node)) :]
            found[node.name] = node
        elif isinstance(node, ast.ImportFrom) and node.level and node.module:
            found |= {alias.asname or alias.name: (node.module, alias.name) for alias in node.names}
        elif isinstance(node, ast.Assign):
            found |= {name.id: node for name in ast.walk(node.targets[0]) if isinstance(name, ast.Name)}
    return found
