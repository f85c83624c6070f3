"""Read the text of one factor, such as ``log(x + 1)``, into an expression tree.

Python's parser builds the syntax tree, and nothing is ever compiled or run from it: each node is
looked up in a fixed table, and any other node is refused.
"""

import ast
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from logitkit.errors import DataError
from logitkit.formula.expression import (
    CALLABLE,
    FUNCTIONS,
    Binned,
    Call,
    Column,
    Constant,
    Expression,
    Factor,
    IsLevel,
    Level,
    Transform,
    transform_depth,
    variables_of,
)
from logitkit.formula.levels import days_of_text
from logitkit.text import closest, in_formula, option, plural, preview

MAX_EXPRESSION_DEPTH = 100  # A sum inside I() is one deeper for each of its parts.
MAX_TRANSFORM_NESTING = 4  # Each one costs further reads of the data.
MAX_POLYNOMIAL_DEGREE = 15
MAX_SPLINE_DEGREE = 7
MAX_SPLINE_COLUMNS = 100
MAX_LEARNED_BINS, MAX_EDGES, MAX_SPECIAL_CODES = 100, 500, 100

QUOTED = r""""(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|`[^`]*+`"""
_WORD = re.compile(rf"{QUOTED}|(?P<number>\.?\d[\w.]*)|[\w.]+|\s+|#", re.DOTALL)
_KEYWORDS = {"True", "False", "None", "and", "or", "not", "in", "is", "if", "else"}

_CATEGORY_FUNCTIONS = ("C", "factor", "as.factor")
_SYNONYMS = {
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"absolute": "abs", "ceiling": "ceil", "rint": "round", "pow": "power"},
    **{"pmin": "minimum", "pmax": "maximum", "ifelse": "where", "cs": "cr"},
}
_ADVICE = {
    "relevel": "Choose a baseline with C(x, baseline='level').",
    **dict.fromkeys(("pd.cut", "qcut", "pd.qcut"), "For bands, write cut(x, [30, 50]) or bin(x)."),
    "s": "Penalised smooths are not supported. For an unpenalised curve, write ns(x, df=4).",
}
_SYMBOLS: dict[type[ast.AST], str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
    **{ast.BitAnd: "and", ast.And: "and", ast.BitOr: "or", ast.Or: "or"},
    **{ast.Pow: "power", ast.USub: "negative", ast.Invert: "not", ast.Not: "not"},
}

# The parameters after the data, in the order in which they can be given by position.
TRANSFORM_PARAMETERS = {
    "center": (),
    "scale": ("center", "scale", "ddof"),
    "poly": ("degree", "raw"),
    "bs": (
        *("df", "knots", "degree", "include_intercept"),
        *("lower_bound", "upper_bound", "extrapolation"),
    ),
    "cr": ("df", "knots", "lower_bound", "upper_bound", "constraints", "extrapolation"),
    "ns": ("df", "knots", "lower_bound", "upper_bound", "extrapolation"),
    "rcs": ("knots",),
}
_LEARNING = ("monotone", "min_share", "max_bins", "special", "min_count")
_BIN_PARAMETERS = {
    "cut": ("breaks", "labels", "right", "special", "bins"),
    "bin": _LEARNING,
    "woe": (*_LEARNING, "smooth"),
}
_INFINITY = re.compile(r"-?(np\.|math\.)?[iI]nf")
_TREATMENT_CODINGS = ("contr.treatment", "Treatment")
_R_CONSTANTS = {"TRUE": True, "T": True, "FALSE": False, "F": False}


def shorten(text: str) -> str:
    return repr(text if len(text) <= 80 else f"{text[:77]}...")


def read_factor(text: str) -> Factor:
    """Read a call, or what stands between braces. The name has formulaic's spacing and quotes."""
    try:
        tree = _syntax_tree(text)
        inner, coding = tree, (False, None, None, 0.0)
        if isinstance(tree, ast.Call) and _called_name(tree) in _CATEGORY_FUNCTIONS:
            coding = (True, *_category_options(tree))  # type: ignore[assignment]
            inner = tree.args[0]
        if isinstance(inner, ast.Call) and _called_name(inner) in _BIN_PARAMETERS:
            return _binned_factor(ast.unparse(tree), inner, *coding)
        expression = _expression(inner, whole_factor=inner is tree)
        if transform_depth(expression) > MAX_TRANSFORM_NESTING:
            raise DataError(f"Nest at most {MAX_TRANSFORM_NESTING} learned transforms.")
        if not (variables := variables_of(expression)):
            raise DataError("It uses no column. Remove it; the intercept is the model's constant.")
        return Factor(ast.unparse(tree), expression, variables, *coding)
    except DataError as error:
        raise DataError(f"Cannot use {shorten(text)} in a formula. {error}") from None


def _syntax_tree(text: str) -> ast.expr:
    # Placeholders replace names during parsing, so that a name can have spaces or be `class`.
    names: dict[str, str] = {}

    def set_aside(match: re.Match[str]) -> str:
        word = match.group()
        if word.isspace():
            return " "
        if word == "#":
            raise DataError("Put back-quotes around a name that contains #.")
        if match["number"] or word[0] in "'\"" or word in _KEYWORDS:
            return word
        placeholder = f"_{len(names)}"
        names[placeholder] = word[1:-1] if word[0] == "`" and word[1:-1].isidentifier() else word
        return f" {placeholder} "

    source = _WORD.sub(set_aside, text).strip()
    try:
        tree = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError):
        raise DataError(
            "It is not a valid expression. Check its brackets and commas, and put back-quotes "
            "around names that have spaces or symbols."
        ) from None
    except (RecursionError, MemoryError):
        raise _too_deep() from None

    generation: list[ast.AST] = [tree]
    for _ in range(MAX_EXPRESSION_DEPTH):
        for node in generation:
            if isinstance(node, ast.Name):
                node.id = names.get(node.id, node.id)
            elif isinstance(node, ast.keyword) and node.arg:
                node.arg = names.get(node.arg, node.arg)
            elif isinstance(node, ast.Constant) and isinstance(node.value, int | float):
                scalar(node)  # Refuses a number too long even to be shown in a message.
        if not (generation := [part for node in generation for part in ast.iter_child_nodes(node)]):
            return tree
    raise _too_deep()


def _too_deep() -> DataError:
    return DataError(
        f"It is more than {MAX_EXPRESSION_DEPTH} operations deep. "
        "Compute it as a column of the table instead."
    )


def _expression(node: ast.expr, whole_factor: bool = False) -> Expression:
    match node:
        case ast.Name(id="np.pi" | "np.e" as name):
            return Constant(math.pi if name == "np.pi" else math.e)
        case ast.Name(id="TRUE" | "FALSE") | ast.Constant(value=int() | float()):
            return Constant(float(scalar(node)))
        case ast.Name(id=name):
            return Column(name.strip("`"))
        case ast.Constant(value=str() as text):
            if (days := days_of_text(text)) is None:
                raise DataError(
                    f"The text {text!r} can only be compared with a column, by == or !=. "
                    "If it is a column's name, put it in back-quotes."
                )
            return Constant(days)
        case ast.UnaryOp(op=ast.UAdd()):
            return _expression(node.operand)
        case ast.UnaryOp():
            return _call(_SYMBOLS[type(node.op)], _expression(node.operand))
        case ast.BinOp(op=ast.BitXor()):
            raise DataError("Inside a function, write a power with **, as in I(x**2).")
        case ast.BinOp() if type(node.op) in _SYMBOLS:
            return _call(_SYMBOLS[type(node.op)], _expression(node.left), _expression(node.right))
        case ast.BoolOp():
            return _join(_SYMBOLS[type(node.op)], [_expression(part) for part in node.values])
        case ast.Compare() if all(type(op) in _SYMBOLS for op in node.ops):
            return _comparison(node)
        case ast.Call(func=ast.Name(id=name)):
            return _function_call(name, node, whole_factor)
    raise DataError(
        f"{shorten(ast.unparse(node))} is not arithmetic, a comparison or a known function. "
        "Compute it as a column of the table instead."
    )


def _call(function: str, *arguments: Expression) -> Expression:
    values = [np.float64(part.value) for part in arguments if isinstance(part, Constant)]
    if len(values) < len(arguments):
        return Call(function, arguments)
    # In floating point, 9**9**9 overflows at once, where exact integers would take hours.
    with np.errstate(all="ignore"):
        value = float(CALLABLE[function].apply(*values))
    if not math.isfinite(value):
        raise DataError("Its constants give a number that is too large or undefined. Change them.")
    return Constant(value)


def _join(function: str, parts: list[Expression]) -> Expression:
    """Join by halves, so that a long flat chain does not become a deep tree."""
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    return _call(function, _join(function, parts[:half]), _join(function, parts[half:]))


def _comparison(node: ast.Compare) -> Expression:
    operands = [node.left, *node.comparators]
    for operand in operands:
        if isinstance(operand, ast.BinOp) and isinstance(operand.op, ast.BitAnd | ast.BitOr):
            raise DataError("Put brackets around each comparison, as in I((x > 1) & (z < 2)).")
    # A middle operand is used twice, so nesting there would double the tree at every step.
    if any(isinstance(part, ast.Compare) for inner in operands[1:-1] for part in ast.walk(inner)):
        raise DataError("Write the comparisons one by one, and join them with &.")
    pairs = zip(node.ops, operands, operands[1:], strict=False)
    return _join("and", [_compare(_SYMBOLS[type(op)], left, right) for op, left, right in pairs])


def _compare(symbol: str, left: ast.expr, right: ast.expr) -> Expression:
    if symbol in ("==", "!="):
        match (right, left) if isinstance(left, ast.Constant) else (left, right):
            case ast.Name(id=name), ast.Constant(value=str() as level):
                test = IsLevel(Column(name.strip("`")), level)
                return test if symbol == "==" else Call("not", (test,))
    return _call(symbol, _expression(left), _expression(right))


def _function_call(written: str, call: ast.Call, whole_factor: bool) -> Expression:
    name = written.removeprefix("np.").removeprefix("numpy.")
    name = _SYNONYMS.get(name, name)
    if name == "I":
        bind(call, ())
        return _expression(call.args[0])
    if name == "Q" and len(call.args) == 1 and not call.keywords:
        return Column(str(scalar(call.args[0])))
    if name in FUNCTIONS:
        if call.keywords or len(call.args) != FUNCTIONS[name].arity:
            raise DataError(f"{written}() takes {plural(FUNCTIONS[name].arity, 'argument')}.")
        return _call(name, *(_expression(argument) for argument in call.args))
    if name in TRANSFORM_PARAMETERS:
        transform = _transform(name, call)
        if transform.kind != "scale" and not whole_factor:
            raise DataError(
                f"{name}() gives several columns, so it cannot be inside another function. "
                "Write it as its own term."
            )
        return transform
    if name in _CATEGORY_FUNCTIONS or name in _BIN_PARAMETERS:
        raise DataError(f"{name}() cannot be inside another function. Write it as its own term.")
    known = ["C", "I", *_BIN_PARAMETERS, *TRANSFORM_PARAMETERS, *FUNCTIONS]
    close = closest(name, known)
    hint = f"Did you mean {close}()?" if close else f"The functions are {', '.join(known)}."
    hint += " Put back-quotes around a column name that has brackets or spaces."
    raise DataError(f"There is no function {written[:50]}(). {_advice(name) or hint}")


def _advice(function: str) -> str | None:
    """Say what to do in place of a function of R or pandas that formulas lack."""
    if function in ("isna", "isnan", "isnull", "is.na"):
        impute = option("missing", "impute")
        return f"Compute that as a column of the table, and pass {impute} to keep the rows."
    given = option("trials" if function == "cbind" else function, "column")
    return {
        "offset": f"Pass {given} to the fit instead. For offset(log(t)), that column must hold "
        "log(t).",
        "cbind": f"For grouped counts, write successes ~ ... and pass {given}, where that column "
        "holds successes plus failures.",
        "strata": f"For a conditional model, as in clogit, pass {given} to the fit instead.",
        "cluster": f"Pass the clusters as an option of the fit instead: {given}.",
    }.get(function, _ADVICE.get(function))


def _called_name(node: ast.expr) -> str | None:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def bind(call: ast.Call, parameters: Sequence[str], skip: int = 1) -> dict[str, ast.expr]:
    """Name the arguments of `call`, other than the first `skip`."""
    function = _called_name(call)
    accepted = f"the options {preview(parameters, 8)}" if parameters else "no options"
    if not skip <= len(call.args) <= skip + len(parameters):
        raise DataError(f"{function}() takes {'one column and ' if skip else ''}{accepted}.")
    bound = dict(zip(parameters, call.args[skip:], strict=False))
    for keyword in call.keywords:
        if keyword.arg is None or keyword.arg not in parameters:
            raise DataError(f"{function}() has no option {keyword.arg!r}. It takes {accepted}.")
        if keyword.arg in bound:
            raise DataError(f"{function}() is given {keyword.arg!r} twice. Remove one.")
        bound[keyword.arg] = keyword.value
    return {
        name: node
        for name, node in bound.items()
        if not (isinstance(node, ast.Constant) and node.value is None)
    }


def scalar(node: ast.expr) -> Level:
    """Read a number, quoted text, True or False."""
    match node:
        case ast.Constant(value=str() as text):
            return text
        case ast.Constant(value=int() | float() as number):
            if not abs(number) < 1e308:
                raise DataError("A number is too large to compute with. Use a smaller one.")
            return number
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant() as operand):
            if not isinstance(magnitude := scalar(operand), str):
                return -magnitude
        case ast.Name(id=name) if name in _R_CONSTANTS:
            return _R_CONSTANTS[name]
    raise DataError(
        f"Write a number, True, False or text in quotes in place of {ast.unparse(node)[:60]}."
    )


def _scalars(node: ast.expr) -> tuple[Level, ...]:
    if isinstance(node, ast.List | ast.Tuple):
        return tuple(map(scalar, node.elts))
    if isinstance(node, ast.Call) and _called_name(node) == "c":
        return tuple(map(scalar, node.args))
    return (scalar(node),)


def _category_options(call: ast.Call) -> tuple[Level | None, tuple[Level, ...] | None, float]:
    """Return the baseline, the levels and the `min_count` that a call of `C` asks for."""
    spellings = ("baseline", "base", "reference", "ref")
    options = bind(call, ("contrasts", "levels", "baseline", "min_count", *spellings[1:]))
    baselines = [options[name] for name in spellings if name in options]
    if coding := options.get("contrasts"):
        if isinstance(coding, ast.Call) and _called_name(coding) in _TREATMENT_CODINGS:
            baselines += bind(coding, spellings, skip=0).values()
        elif not (isinstance(coding, ast.Name) and coding.id in _TREATMENT_CODINGS):
            raise DataError(
                "Categories are always coded against a baseline level. Choose it with "
                "C(x, baseline='level'), or order the levels with C(x, levels=['a', 'b'])."
            )
    if len(baselines) > 1:
        raise DataError("The baseline is given twice. Remove one.")
    levels = _scalars(options["levels"]) if "levels" in options else None
    if levels is not None and (not levels or len(set(levels)) < len(levels)):
        raise DataError("levels= must list each level once.")
    min_count = _within("min_count", options, 0.0, math.inf)
    return scalar(baselines[0]) if baselines else None, levels, min_count


def _binned_factor(
    name: str,
    call: ast.Call,
    is_wrapped: bool,
    baseline: Level | None,
    levels: tuple[Level, ...] | None,
    min_count: float,
) -> Factor:
    """Read `cut`, `bin` or `woe`, which `C` may wrap. For a dot, `variables` is empty."""
    node = _binned(call)
    if is_wrapped and (node.is_woe or levels or min_count):
        raise DataError("C() can only choose the baseline of cut() or bin().")
    if transform_depth(node):
        raise DataError("Bins need no scaling or other learned transform. Give the column itself.")
    if not (variables := variables_of(node)):
        raise DataError("Its first argument must use a column.")
    is_dot = node.argument == Column(".") and "`.`" not in name
    return Factor(name, node, () if is_dot else variables, not node.is_woe, baseline)


def for_column(factor: Factor, column: str) -> Factor:
    """Put a column in the place of the dot in a factor such as ``woe(.)``."""
    assert isinstance(factor.expression, Binned)
    node = replace(factor.expression, argument=Column(column))
    name = factor.name.replace("(.", f"({in_formula(column)}", 1)
    return replace(factor, name=name, expression=node, variables=(column,))


def _binned(call: ast.Call) -> Binned:
    function = str(_called_name(call))
    options, first = bind(call, _BIN_PARAMETERS[function]), call.args[0]
    inner = _called_name(first) if isinstance(first, ast.Call) else None
    if function == "woe" and isinstance(first, ast.Call) and inner in ("cut", "bin"):
        if misplaced := [name for name in options if name != "smooth"]:
            raise DataError(f"Give {misplaced[0]}= to {inner}(), which makes the bins.")
        node = _binned(first)
    elif function != "cut" and isinstance(first, ast.Call) and inner in _CATEGORY_FUNCTIONS:
        baseline, levels, min_count = _category_options(first)
        if (
            baseline is not None
            or levels
            or type(column := _expression(first.args[0])) is not Column
        ):
            raise DataError(f"Inside {function}(), C() takes only a column and min_count.")
        node = Binned(column, of_levels=True, min_count=min_count)
    else:
        node = Binned(_expression(first))
    if "special" in options:
        node = replace(node, special=tuple(dict.fromkeys(_scalars(options["special"]))))
        if len(node.special) > MAX_SPECIAL_CODES:
            raise DataError(f"Give at most {MAX_SPECIAL_CODES} special codes.")
    if function == "cut":
        return _cut(node, options)

    monotone = scalar(options["monotone"]) if "monotone" in options else node.monotone
    trends = {True: "either", False: None, "ascending": "increasing", "descending": "decreasing"}
    if (monotone := trends.get(monotone, monotone)) not in trends.values():
        raise DataError(
            f"monotone can be True, False, 'increasing' or 'decreasing', not {monotone!r}."
        )
    most = scalar(options["max_bins"]) if "max_bins" in options else node.max_bins
    is_joined = function == "bin" or not options.keys().isdisjoint(_LEARNING[:3])
    return replace(
        node,
        is_woe=function == "woe",
        monotone=None if monotone is None else str(monotone),
        min_share=_within("min_share", options, node.min_share, 0.5),
        max_bins=_whole("max_bins", most, 2, MAX_LEARNED_BINS),
        min_count=_within("min_count", options, node.min_count, math.inf),
        smooth=_within("smooth", options, node.smooth, math.inf),
        joins_levels=node.joins_levels or is_joined,
    )


def _cut(node: Binned, options: dict[str, ast.expr]) -> Binned:
    given = options.get("breaks", options.get("bins"))
    parts = getattr(given, "args" if given and _called_name(given) == "c" else "elts", [])
    # The outer bins are always open, so an infinite end only repeats that.
    ends = [scalar(part) for part in parts if not _INFINITY.fullmatch(ast.unparse(part))]
    edges = [days_of_text(end) if isinstance(end, str) else float(end) for end in ends]
    if not 1 <= len(edges) <= MAX_EDGES or options.keys() >= {"breaks", "bins"}:
        raise DataError(
            f"Give cut() a list of 1 to {MAX_EDGES} edges, as in cut(x, [8, 12]). For edges that "
            "are learned from the outcome, write bin(x)."
        )
    known = [edge for edge in edges if edge is not None]
    if len(known) < len(edges) or any(low >= high for low, high in pairwise(known)):
        raise DataError(
            "The edges must be numbers, or dates such as '2024-01-31', in rising order."
        )
    if any(isinstance(code, str) for code in node.special):
        raise DataError("The special codes of cut() must be numbers.")
    labels = tuple(map(str, _scalars(options["labels"]))) if "labels" in options else None
    if labels is not None and not len(set(labels)) == len(labels) == len(edges) + 1:
        raise DataError(
            f"labels= must have {len(edges) + 1} different labels: the bins below the first edge "
            "and above the last count too."
        )
    right = "right" not in options or _flag({"right": scalar(options["right"])}, "right")
    return replace(node, edges=tuple(known), right=right, labels=labels)


def _within(name: str, options: dict[str, ast.expr], default: float, most: float) -> float:
    value = _number(scalar(options[name])) if name in options else default
    if not 0 <= value <= most or (name == "smooth" and value < 1e-12):
        least = "above 0" if name == "smooth" else "at least 0"
        raise DataError(
            f"{name} must be {least}{f' and at most {most}' * (most < 1)}, not {value:g}."
        )
    return value


def _transform(function: str, call: ast.Call) -> Transform:
    options: dict[str, Any] = {
        name: _scalars(node) if name == "knots" else scalar(node)
        for name, node in bind(call, TRANSFORM_PARAMETERS[function]).items()
    }
    if not variables_of(argument := _expression(call.args[0])):
        raise DataError(f"The first argument of {function}() must use a column.")
    match function:
        case "center":
            return Transform("scale", argument, scale=1.0)
        case "scale":
            center = _learned_or_given(options, "center", if_off=0.0)
            scale = _learned_or_given(options, "scale", if_off=1.0)
            if scale == 0:
                raise DataError("scale= cannot be 0. Give the number to divide by.")
            return Transform("scale", argument, center, scale, _number(options.get("ddof", 1)))
        case "poly":
            degree = _whole("degree", options.get("degree", 1), 1, MAX_POLYNOMIAL_DEGREE)
            return Transform("raw" if _flag(options, "raw") else "poly", argument, degree=degree)
        case "rcs":
            return _restricted_spline(argument, options.get("knots", (5,)))
    return _spline(function, argument, options)


def _restricted_spline(argument: Expression, given: tuple[Level, ...]) -> Transform:
    """As in rms, one number is how many knots there are, and several are the knots."""
    knots = None if len(given) == 1 else tuple(sorted(set(map(_number, given))))
    count = given[0] if knots is None else len(knots)
    count = _whole("The number of knots", count, 3, MAX_SPLINE_COLUMNS)
    return Transform("rcs", argument, knots=knots, knot_count=count)


def _spline(kind: Any, argument: Expression, options: dict[str, Any]) -> Transform:
    degree = _whole("degree", options.get("degree", 3), 0, MAX_SPLINE_DEGREE)
    spans_intercept = _flag(options, "include_intercept")
    centered = _choice(options, "constraints", ("center",)) is not None
    without_knots = {"bs": degree + spans_intercept, "cr": 2 - centered, "ns": 1}[kind]
    if "df" in options and "knots" in options:
        raise DataError("Give either df= or knots=, not both.")

    knots = None
    if "knots" in options:
        knots = tuple(sorted(map(_number, options["knots"])))
        columns = without_knots + len(knots)
    elif "df" in options or kind == "bs":
        columns = options.get("df", without_knots)
    else:
        raise DataError(f"Say how flexible the spline is, as in {kind}(x, df=4).")
    columns = _whole("df", columns, max(without_knots, 1), MAX_SPLINE_COLUMNS)
    return Transform(
        kind,
        argument,
        degree=degree,
        knots=knots,
        knot_count=columns - without_knots,
        lower=_number(options["lower_bound"]) if "lower_bound" in options else None,
        upper=_number(options["upper_bound"]) if "upper_bound" in options else None,
        spans_intercept=spans_intercept,
        centered=centered,
        clip=_choice(options, "extrapolation", ("extend", "clip")) == "clip",
    )


def _number(value: Level) -> float:
    if isinstance(value, str):
        raise DataError(f"Write a number in place of {value!r}.")
    return float(value)


def _whole(name: str, value: Level, least: int, most: int) -> int:
    if isinstance(value, str) or value != math.floor(value) or not least <= value <= most:
        raise DataError(f"{name} must be a whole number from {least} to {most}, not {value!r}.")
    return int(value)


def _flag(options: dict[str, Any], name: str) -> bool:
    if options.get(name, False) not in (True, False):
        raise DataError(f"{name} must be True or False, not {options[name]!r}.")
    return bool(options.get(name, False))


def _choice(options: dict[str, Any], name: str, choices: tuple[str, ...]) -> str | None:
    if name in options and options[name] not in choices:
        raise DataError(f"{name} can be {' or '.join(map(repr, choices))}, not {options[name]!r}.")
    return options.get(name)


def _learned_or_given(options: dict[str, Any], name: str, if_off: float) -> float | None:
    value = options.get(name, True)
    return None if value is True else if_off if value is False else _number(value)
