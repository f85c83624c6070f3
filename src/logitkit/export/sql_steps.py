"""Steps as SQL expressions, arranged in stages so that none is written or computed twice."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import reduce
from math import isinf, isnan
from typing import Any, TypeAlias

from sqlglot import exp

from logitkit.errors import UnavailableError
from logitkit.export.engines import DUCKDB, POSTGRES, SQLITE, Engine, encoded
from logitkit.export.steps import Input, Lookup, Step, Value, is_text, steps_behind

Sql: TypeAlias = Any  # SQLGlot's base class has moved between its releases

SOURCE = "_lk_row"
# SQLite's parser overflows on deeper nesting. It also counts each + of a sum towards a depth of
# 1,000, and a function takes at most 127 arguments, so long lists go in groups.
_DEEPEST = 5
_GROUP = 50

_OPERATORS = {
    **{"+": exp.Add, "-": exp.Sub, "*": exp.Mul, "/": exp.Div},
    **{"<": exp.LT, "<=": exp.LTE, "=": exp.EQ, "and": exp.And},
}
_FUNCTIONS = {"log": "LN", "arcsin": "ASIN", "arccos": "ACOS", "arctan": "ATAN"}
_ALWAYS_NAMED = ("input", "weighted", "all_finite")


def call(function: str, *arguments: Sql) -> Sql:
    # As it stands: SQLGlot would rewrite a function that it knows, differently in each release.
    return exp.Anonymous(this=function, expressions=list(arguments))


def case(subject: Sql, pairs: Sequence[tuple[Sql, Sql]], otherwise: Sql = None) -> Sql:
    ifs = [exp.If(this=test, true=value) for test, value in pairs]
    return exp.Case(this=subject, ifs=ifs, default=otherwise)


class Stages:
    """Gives a column to each step that is used twice, in the first stage that can compute it."""

    def __init__(self, results: Sequence[Value], engine: Engine) -> None:
        self._engine = engine
        self._names: dict[Step, str] = {}
        self._stage: dict[Step, int] = {}
        self._last_use: dict[Step, int] = {}
        steps = steps_behind(results)
        uses = Counter(part for step in steps for part in step.arguments)
        uses.update([*results, *results])
        for step in reversed(steps):
            # ABS is cheaper to repeat than to name, and a lookup repeats its key.
            if step.operation == "lookup" or (step.operation == "abs" and uses[step] > 1):
                uses[step.arguments[0]] += 1
        self._name_steps(steps, uses)

        self.count = max(self._stage.values(), default=0)
        self.computed: list[dict[str, Sql]] = [{} for _ in range(self.count)]
        for step, name in self._names.items():
            self._current = self._stage[step]
            self.computed[self._current - 1][name] = self._write(step)
        self._current = self.count + 1
        self.results = [self._refer(result) for result in results]

    def _name_steps(self, steps: list[Step], uses: Counter[Value]) -> None:
        depth: dict[Step, int] = {}
        for step in steps:
            parts = [part for part in step.arguments if isinstance(part, Step)]
            self._stage[step] = max(
                (self._stage[part] + (part in self._names) for part in parts), default=1
            )
            depth[step] = 1 + max((depth[part] for part in parts), default=0)
            is_shared = uses[step] > 1 and step.operation != "abs"
            if is_shared or depth[step] >= _DEEPEST or step.operation in _ALWAYS_NAMED:
                self._names[step], depth[step] = f"_lk{len(self._names) + 1}", 0

    def carried(self, stage: int) -> list[str]:
        """Name the columns of earlier stages that are still needed after this one."""
        return [
            self._names[step]
            for step, last in self._last_use.items()
            if self._stage[step] < stage < last
        ]

    def number(self, value: float) -> Sql:
        if isnan(value):
            return exp.Null()
        if isinf(value) and self._engine is not SQLITE:
            return _double(exp.Literal.string("Infinity" if value > 0 else "-Infinity"))
        digits = "9e999" if isinf(value) else repr(abs(float(value)))
        if self._engine is DUCKDB and "e" not in digits:
            digits += "e0"  # or it would be a DECIMAL
        literal = exp.Literal(this=digits, is_string=False)
        return exp.Neg(this=literal) if value < 0 else literal

    def text(self, value: str) -> Sql:
        encoded(value)
        if self._engine is POSTGRES and "\\" in value:
            # What a backslash in quotes means depends on the server's settings.
            pieces = map(exp.Literal.string, value.split("\\"))
            joint = call("CHR", exp.Literal.number(ord("\\")))
            return call("ARRAY_TO_STRING", exp.Array(expressions=list(pieces)), joint)
        return exp.Literal.string(value)

    def _refer(self, value: Value) -> Sql:
        if not isinstance(value, Step):
            return self.number(value)
        if value not in self._names:
            return self._write(value)
        self._last_use[value] = max(self._last_use.get(value, 0), self._current)
        return exp.column(self._names[value])

    def _write(self, step: Step) -> Sql:
        operation, arguments = step.operation, step.arguments
        if operation == "input":
            return self._read(step.detail)
        if operation == "lookup":
            return self._as_double(self._look_up(arguments[0], step.detail))
        if operation == "weighted":
            pairs = zip(step.detail.tolist(), arguments, strict=True)
            terms = [_join("*", [self.number(w), self._refer(x)]) for w, x in pairs if w]
            return _in_groups(terms, lambda group: _join("+", group))
        parts = [self._refer(argument) for argument in arguments]
        match operation:
            case "choose":
                otherwise = None if isinstance(parts[-1], exp.Null) else parts[-1]
                chosen = case(None, list(zip(parts[:-1:2], parts[1::2], strict=True)), otherwise)
                is_typed = any(isinstance(x, Step) for x in (*arguments[1::2], arguments[-1]))
                return chosen if is_typed else self._as_double(chosen)
            case "is_nan":
                if self._engine is not SQLITE:  # which stores NaN as NULL
                    parts = [call("NULLIF", parts[0], _double(exp.Literal.string("NaN")))]
                return exp.Is(this=_bracketed(parts[0]), expression=exp.Null())
            case "all_finite":
                tests = [_join("<", [call("ABS", x), self.number(float("inf"))]) for x in parts]
                return _in_groups(tests, lambda group: _join("and", group))
            case "sum":
                return _in_groups(parts, lambda group: _join("+", group))
            case "max":
                name = "MAX" if self._engine is SQLITE else "GREATEST"
                return _in_groups(parts, lambda group: call(name, *group))
        if operation in _OPERATORS:
            return _join(operation, parts)
        return call(_FUNCTIONS.get(operation, operation.upper()), *parts)

    def _as_double(self, constants: Sql) -> Sql:
        return constants if self._engine is SQLITE else _double(constants)

    def _read(self, given: Input) -> Sql:
        if given.reading not in self._engine.readers:
            raise UnavailableError(
                f"Column {given.name!r} holds {given.reading}s, which {self._engine.title} has no "
                "type for. Convert it to a number of days, and fit again."
            )
        # Without its table, SQLite would take the name of an absent column for text.
        name = exp.column(exp.to_identifier(given.name, quoted=True), SOURCE)
        reader = self._engine.readers[given.reading]
        return exp.Var(this=reader.replace("{x}", name.sql(self._engine.dialect)))

    def _look_up(self, key: Value, table: Lookup) -> Sql:
        if is_text(key):
            pairs = [(self.text(text), self.number(x)) for text, x in table.values.items()]
            is_missing = exp.Is(this=self._refer(key), expression=exp.Null())
            other = case(
                None, [(is_missing, self.number(table.if_missing))], self.number(table.default)
            )
            if isnan(table.if_missing) and isnan(table.default):
                other = None
            return case(self._refer(key), pairs, other) if pairs else other or exp.Null()
        return self._search(key, sorted(table.values.items()), table.default)

    def _search(self, key: Value, entries: list[tuple[float, float]], default: float) -> Sql:
        """Narrow a long table down by ranges, since CASE tries its branches one by one."""
        if len(entries) <= _GROUP:
            pairs = [(self.number(known), self.number(value)) for known, value in entries]
            return case(self._refer(key), pairs, self.number(default))
        size = max(_GROUP, -(-len(entries) // _GROUP))
        runs = [entries[start : start + size] for start in range(0, len(entries), size)]
        tests = [_join("<=", [self._refer(key), self.number(run[-1][0])]) for run in runs]
        found = [self._search(key, run, default) for run in runs]
        return case(None, list(zip(tests, found, strict=True)), self.number(default))


def _double(value: Sql) -> Sql:
    return exp.Cast(this=value, to=exp.DataType(this=exp.DataType.Type.DOUBLE))


def _bracketed(value: Sql) -> Sql:
    return exp.Paren(this=value) if isinstance(value, exp.Binary) else value


def _join(operator: str, parts: Sequence[Sql]) -> Sql:
    kind = _OPERATORS[operator]
    options = {"typed": True} if operator == "/" else {}  # both sides are doubles already
    binds_tighter = {"+": exp.Mul, "and": exp.LT}.get(operator, ())
    parts = [part if isinstance(part, binds_tighter) else _bracketed(part) for part in parts]
    return reduce(lambda left, right: kind(this=left, expression=right, **options), parts)


def _in_groups(parts: list[Sql], combine: Callable[[list[Sql]], Sql]) -> Sql:
    while len(parts) > 1:
        groups = [parts[start : start + _GROUP] for start in range(0, len(parts), _GROUP)]
        parts = [combine(group) if len(group) > 1 else group[0] for group in groups]
    return parts[0]
