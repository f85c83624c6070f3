"""One SELECT that adds a model's predictions to the columns of a table."""

from collections.abc import Sequence

import numpy as np
from sqlglot import exp

from logitkit.errors import DataError, UnavailableError
from logitkit.export.engines import DUCKDB, Engine, encoded, engine_for
from logitkit.export.sql_steps import SOURCE, Sql, Stages, call, case
from logitkit.export.steps import Value, steps_behind
from logitkit.export.translate import Program, translate
from logitkit.fitting.response import Label
from logitkit.results.predictor import Predictor

_SCORED = "_lk_scored"
_MOST_ARGUMENTS = 100  # of a function in SQLite


def to_sql(
    predictor: Predictor,
    table: str | Sequence[str],
    dialect: str,
    *,
    threshold: float | None,
    offset: str | None,
    unseen: str,
    prefix: str,
) -> str:
    engine = engine_for(dialect)
    source = _table(table)
    program = translate(predictor, engine.target, unseen=unseen, offset=offset, threshold=threshold)
    added = _added_columns(predictor, program)
    names = [f"{prefix}{name}" for name in added]
    read = (step.detail.name for step in steps_behind(added.values()) if step.reading)
    inputs = list(dict.fromkeys(read))
    _check_names(inputs, names, engine)

    stages = Stages(list(added.values()), engine)
    arrange = {"postgres": _lateral, "sqlite": _through_json, "duckdb": _alongside}[engine.dialect]
    query, results = arrange(stages, source, engine)
    if program.chosen is not None:
        labels = [_label(label, stages) for label in predictor.outcome.classes]
        results[-1] = case(results[-1], [(exp.Literal.number(k), x) for k, x in enumerate(labels)])
    for name, result in zip(names, results, strict=True):
        query.append("expressions", exp.Alias(this=result, alias=_quoted(name)))
    # Older releases of SQLGlot would indent the lines of a quoted name too.
    pretty = "\n" not in "".join([*inputs, *names, *table])
    return str(query.sql(engine.dialect, pretty=pretty, copy=False))


def _added_columns(predictor: Predictor, program: Program) -> dict[str, Value]:
    if program.chosen is None:
        return {"score": program.results[0]}
    indices = predictor.probability_table(np.arange(len(program.results), dtype=float)[None])
    added = {str(name): program.results[int(k)] for name, k in indices.iloc[0].items()}
    return added | {"prediction": program.chosen}


def _check_names(inputs: list[str], added: list[str], engine: Engine) -> None:
    engine.check_width(len(inputs) + len(added))
    engine.check_names(inputs, "Rename the column, and fit again.")
    for name in added:
        if engine.name_bytes and len(encoded(name)) > engine.name_bytes:
            raise UnavailableError(
                f"{engine.title} would cut the column name {name!r} to {engine.name_bytes} bytes. "
                "Shorten the class's label or the `prefix`."
            )
    engine.check_names(added, "Rename one of these classes, and fit again.")
    engine.check_names([*inputs, *added], "Give the added columns a `prefix`, such as 'model_'.")


def _quoted(name: str) -> Sql:
    return exp.to_identifier(name, quoted=True)


def _alias(name: str) -> Sql:
    return exp.TableAlias(this=exp.to_identifier(name))


def _table(table: str | Sequence[str]) -> Sql:
    parts = table.split(".") if isinstance(table, str) else table
    is_name = isinstance(parts, Sequence) and 1 <= len(parts) <= 3
    if not (is_name and all(isinstance(part, str) and encoded(part) for part in parts)):
        raise DataError(
            f"`table` must be a name such as 'patients' or 'clinic.patients', not {table!r}."
        )
    places = zip(("this", "db", "catalog"), map(_quoted, reversed(parts)), strict=False)
    return exp.Table(**dict(places), alias=_alias(SOURCE))


def _label(label: Label, stages: Stages) -> Sql:
    if isinstance(label, str):
        return stages.text(label)
    return stages.number(label) if isinstance(label, float) else exp.convert(label)


def _select(columns: list[Sql], source: Sql = None) -> Sql:
    query = exp.Select(expressions=columns)
    return query if source is None else query.from_(source, copy=False)


def _named(computed: dict[str, Sql]) -> list[Sql]:
    return [
        exp.Alias(this=value, alias=exp.to_identifier(name)) for name, value in computed.items()
    ]


def _stage(number: int) -> Sql:
    return exp.table_(f"_lk_stage{number}") if number else None


def _after(queries: list[Sql], columns: list[Sql], source: Sql = None) -> Sql:
    """Select `columns` from the last of the stages, each of which reads the one before."""
    query = _select(columns, _stage(len(queries)) or source)
    for number, stage in enumerate(queries, 1):
        query.with_(_stage(number).name, as_=stage, copy=False)
    return query


def _alongside(stages: Stages, source: Sql, engine: Engine) -> tuple[Sql, list[Sql]]:
    """DuckDB can carry the table's columns through every stage, and drop the others at the end."""
    queries = [
        _select([exp.Star(), *_named(computed)], _stage(before) or source)
        for before, computed in enumerate(stages.computed)
    ]
    own = _select([exp.Star()])
    if working := [name for computed in stages.computed for name in computed]:
        own = exp.maybe_parse(f"SELECT * EXCLUDE ({', '.join(working)})", dialect=DUCKDB.dialect)
    return _after(queries, own.expressions, source), stages.results


def _for_one_row(stages: Stages, columns: list[Sql], engine: Engine) -> Sql:
    queries = []
    for before, computed in enumerate(stages.computed):
        kept = [*map(exp.column, stages.carried(before + 1)), *_named(computed)]
        engine.check_width(len(kept))
        # OFFSET stops the planner from merging stages, which would copy a step for each use of it.
        queries.append(_select(kept, _stage(before)).limit(1, copy=False).offset(0, copy=False))
    return _after(queries, columns)


def _beside(source: Sql, scored: Sql) -> Sql:
    own = exp.Column(this=exp.Star(), table=exp.to_identifier(SOURCE))
    return _select([own], source).join(exp.Join(this=scored, kind="CROSS"), copy=False)


def _lateral(stages: Stages, source: Sql, engine: Engine) -> tuple[Sql, list[Sql]]:
    """The table stays outside the stages, so that a filter on the query can use its indexes."""
    results = {f"result{k}": result for k, result in enumerate(stages.results)}
    row = exp.Subquery(this=_for_one_row(stages, _named(results), engine))
    query = _beside(source, exp.Lateral(this=row, alias=_alias(_SCORED)))
    return query, [exp.column(name, _SCORED) for name in results]


def _through_json(stages: Stages, source: Sql, engine: Engine) -> tuple[Sql, list[Sql]]:
    """SQLite has no LATERAL, but JSON_EACH acts as one. Its one value holds all the results."""
    count = len(stages.results)
    groups = [
        call("JSON_ARRAY", *stages.results[start : start + _MOST_ARGUMENTS])
        for start in range(0, count, _MOST_ARGUMENTS)
    ]
    packed = call("JSON_ARRAY", call("JSON_ARRAY", *groups))
    # Before 3.42, SQLite writes an infinity in a form that it cannot read back.
    packed = call("REPLACE", packed, *map(exp.Literal.string, ("Inf", "9e999")))
    row = exp.Subquery(this=_for_one_row(stages, [packed], engine))
    query = _beside(source, exp.Table(this=call("JSON_EACH", row), alias=_alias(_SCORED)))
    paths = ["$[{}][{}]".format(*divmod(k, _MOST_ARGUMENTS)) for k in range(count)]
    return query, [
        call("JSON_EXTRACT", exp.column("value", _SCORED), exp.Literal.string(path))
        for path in paths
    ]
