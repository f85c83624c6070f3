"""An encoder as plain JSON values, and back again with every value checked."""

from math import isfinite
from typing import Any, NamedTuple, TypeVar, get_args

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.errors import DataError
from logitkit.formula.categories import MAX_COLUMNS, Category
from logitkit.formula.evaluator import Kind
from logitkit.formula.expression import Column, Factor, Piecewise, Transform
from logitkit.formula.formula import Formula, Structure, parse
from logitkit.formula.learning import State, numeric_variables

T = TypeVar("T")


class Recipe(NamedTuple):
    """What the user asked for. `columns` are what ``.`` stands for, or all of a frame's."""

    formula: Formula | None
    columns: tuple[str, ...]
    intercept: bool
    all_levels: bool = False

    def structure(self) -> Structure:
        if self.formula is None:
            return Structure.of_columns(self.columns, self.intercept)
        structure = self.formula.structure(self.columns)
        return structure if self.intercept else structure._replace(intercept=False)


def to_plain(recipe: Recipe, state: State) -> dict[str, Any]:
    return {
        "formula": recipe.formula.text if recipe.formula else None,
        "columns": list(recipe.columns),
        "intercept": recipe.intercept,
        "all_levels": recipe.all_levels,
        "kinds": dict(state.kinds),
        "medians": None if state.medians is None else dict(state.medians),
        "categories": {
            name: {"levels": list(levels), "baseline": baseline, "if_missing": if_missing}
            for name, (levels, baseline, if_missing) in state.categories.items()
        },
        # In the order in which the terms first use them, inner before outer.
        "transforms": [
            {
                "breaks": basis.breaks.tolist(),
                "origins": basis.origins.tolist(),
                "unit": float(basis.unit),
                "coefficients": basis.coefficients.ravel().tolist(),
            }
            for basis in state.bases.values()
        ],
        "cells": [
            {"factors": list(names), "levels": cells.T.tolist()}
            for names, cells in state.cells.items()
        ],
    }


def damaged(what: str) -> DataError:
    return DataError(f"it has no valid entry for {what[:200]}.")


def from_plain(plain: object) -> tuple[Recipe, State]:
    saved = _typed(plain, dict, "the encoder")
    text = _optional(saved, "formula", str)
    columns = tuple(_typed(name, str, "'columns'") for name in _entry(saved, "columns", list))
    _require(len(set(columns)) == len(columns) <= MAX_COLUMNS, "'columns'")
    recipe = Recipe(
        None if text is None else parse(text),
        columns,
        _entry(saved, "intercept", bool),
        _entry(saved, "all_levels", bool),
    )
    structure = recipe.structure()

    kinds = _entry(saved, "kinds", dict)
    _require(kinds.keys() == set(structure.variables), "'kinds'")
    _require(all(kind in get_args(Kind) for kind in kinds.values()), "'kinds'")
    state = State(dict(kinds))

    medians = _optional(saved, "medians", dict)
    categories = _entry(saved, "categories", dict)
    expected = {name for name, factor in structure.factors.items() if _is_category(factor, kinds)}
    _require(categories.keys() == expected, "'categories'")
    for name, category in categories.items():
        is_imputed = medians is not None and isinstance(structure.factors[name].expression, Column)
        state.categories[name] = _category(category, name, is_imputed)
    if medians is not None:
        _require(medians.keys() == set(numeric_variables(structure, list(expected))), "'medians'")
        values = _floats(list(medians.values()), "'medians'").tolist()
        state.medians = dict(zip(medians, values, strict=True))

    bases = _entry(saved, "transforms", list)
    _require(len(bases) == len(structure.transforms), "'transforms'")
    for transform, basis in zip(structure.transforms, bases, strict=True):
        state.bases[transform] = _basis(basis, transform)

    for cross in _entry(saved, "cells", list):
        names, cells = _cells(cross, state.categories)
        state.cells[names] = cells
    return recipe, state


def _is_category(factor: Factor, kinds: dict[str, Kind]) -> bool:
    node = factor.expression
    return factor.declared_category or (isinstance(node, Column) and kinds[node.name] == "category")


def _category(plain: object, name: str, is_imputed: bool) -> Category:
    what = f"the levels of {name!r}"
    saved = _typed(plain, dict, what)
    levels = _entry(saved, "levels", list)
    _require(all(type(level) in (str, bool) or _is_number(level) for level in levels), what)
    _require(len(set(levels)) == len(levels), what)
    baseline, if_missing = _entry(saved, "baseline", int), _optional(saved, "if_missing", int)
    _require(0 <= baseline < len(levels) and 0 <= (if_missing or 0) < len(levels), what)
    _require(is_imputed == (if_missing is not None), what)
    return Category(list(levels), baseline, if_missing)


def _basis(plain: object, transform: Transform) -> Piecewise:
    what = f"a {transform.kind} transform"
    saved = _typed(plain, dict, what)
    breaks, origins, coefficients = (
        _floats(_entry(saved, key, list), what) for key in ("breaks", "origins", "coefficients")
    )
    (unit,) = _floats([saved.get("unit")], what).tolist()
    powers = 2 if transform.kind == "scale" else transform.degree + 1
    _require(unit != 0 and bool(np.all(breaks[:-1] < breaks[1:])), what)
    _require(origins.size == breaks.size + 1, what)
    _require(coefficients.size == transform.width * powers * origins.size, what)
    return Piecewise(breaks, origins, unit, coefficients.reshape(transform.width, powers, -1))


def _cells(plain: object, categories: dict[str, Category]) -> tuple[tuple[str, ...], Integers]:
    saved = _typed(plain, dict, "'cells'")
    names = tuple(_typed(name, str, "'cells'") for name in _entry(saved, "factors", list))
    columns = [_typed(column, list, "'cells'") for column in _entry(saved, "levels", list)]
    _require(len(names) == len(columns) > 1 and categories.keys() >= set(names), "'cells'")
    for name, column in zip(names, columns, strict=True):
        size = len(categories[name].levels)
        _require(len(column) == len(columns[0]), "'cells'")
        _require(all(type(index) is int and 0 <= index < size for index in column), "'cells'")
    _require(len(set(zip(*columns, strict=True))) == len(columns[0]), "'cells'")
    return names, np.array(columns, dtype=np.intp).T


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise damaged(what)


def _typed(value: object, expected: type[T], what: str) -> T:
    # A bool is an int to Python, but not to JSON.
    if not isinstance(value, expected) or (expected is int and isinstance(value, bool)):
        raise damaged(what)
    return value


def _entry(saved: dict[str, Any], key: str, expected: type[T]) -> T:
    return _typed(saved.get(key), expected, repr(key))


def _optional(saved: dict[str, Any], key: str, expected: type[T]) -> T | None:
    return None if key in saved and saved[key] is None else _entry(saved, key, expected)


def _is_number(value: object) -> bool:
    return (type(value) is float and isfinite(value)) or (type(value) is int and abs(value) < 1e308)


def _floats(values: list[Any], what: str) -> Floats:
    _require(all(map(_is_number, values)), what)
    return np.array(values, dtype=np.float64)
