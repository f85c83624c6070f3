"""Two rules of style that ruff cannot check."""

import ast
from pathlib import Path

import logitkit

FILES = sorted(Path(logitkit.__file__).parent.rglob("*.py"))


def is_text_or_list(node):
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return is_text or isinstance(node, ast.JoinedStr | ast.List | ast.Tuple)


def is_condition(node):
    match node:
        case ast.Compare() | ast.UnaryOp(op=ast.Not()):
            return True
        case ast.Call(func=ast.Name(id="bool" | "any" | "all" | "isinstance")):
            return True
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name.startswith(("is_", "has_"))
    return False


def is_number(node):
    match node:
        case ast.BinOp():
            return is_number(node.left) or is_number(node.right)
        case ast.UnaryOp():
            return is_number(node.operand)
    return isinstance(node, ast.Constant) and type(node.value) in (int, float)


def faults(source):
    tree, lines = ast.parse(source), source.splitlines()
    for node in ast.walk(tree):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            sides = node.left, node.right
            if any(map(is_text_or_list, sides)) and any(map(is_condition, sides)):
                yield f"line {node.lineno} multiplies text or a list by a condition"
    for node in tree.body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and is_number(node.value):
            above, own = ["", *lines][node.lineno - 1 : node.lineno + 1]
            if not (above.startswith("#") or "  # " in own):
                yield f"line {node.lineno} has a constant without a comment of its own"


def test_the_faults_are_found():
    source = "# The most rows.\nROWS = 5\nCOLUMNS = 2**9\nending = 's' * (ROWS > 1)\n"
    assert [fault[:6] for fault in faults(source)] == ["line 4", "line 3"]


def test_the_source_has_none():
    found = [f"{path}: {fault}" for path in FILES for fault in faults(path.read_text("utf-8"))]
    assert not found
