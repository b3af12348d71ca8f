"""Rules that keep the package readable, and that no linter knows."""

import ast
from collections import defaultdict
from functools import cache
from pathlib import Path

import aclnn_gpu

PACKAGE = Path(aclnn_gpu.__file__).resolve().parent


@cache
def definitions():
    """Each class and function of the package, with its file. A glob does not follow the links to kernels/."""
    paths = {path.resolve() for folder in (PACKAGE, *PACKAGE.glob("kernels/*")) for path in folder.rglob("*.py")}
    return [
        (path.relative_to(PACKAGE.parent), node)
        for path in sorted(paths)
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ClassDef | ast.FunctionDef)
    ]


def test_no_two_classes_share_a_name():
    places = defaultdict(list)
    for path, node in definitions():
        if isinstance(node, ast.ClassDef):
            places[node.name.lstrip("_")].append(f"{path}:{node.lineno}")
    assert len(places) > 100
    shared = [f"{name}: {', '.join(found)}" for name, found in places.items() if len(found) > 1]
    assert not shared, "\n".join(shared)


def is_untyped(parameter):
    return parameter.annotation is None or ast.unparse(parameter.annotation) in ("Any", "object")


def test_planners_have_no_untyped_variadic_parameters():
    """A planner's helpers and formulas count too. `*tensors: TensorArgument` is fine, and `*rest: Any` is not."""
    functions = [
        (path, node)
        for path, node in definitions()
        if isinstance(node, ast.FunctionDef) and path.is_relative_to("aclnn_gpu/ops")
    ]
    assert len(functions) > 100
    untyped = [
        f"{path}:{node.lineno}: {node.name} takes *{parameter.arg}"
        for path, node in functions
        for parameter in (node.args.vararg, node.args.kwarg)
        if parameter and is_untyped(parameter)
    ]
    assert not untyped, "\n".join(untyped)
