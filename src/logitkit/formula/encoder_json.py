"""The encoder's part of the model file: its schema, and the checks between its fields."""

import math
from sys import float_info
from typing import Annotated, Any, TypeAlias, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct

from logitkit.arrays import Floats
from logitkit.errors import DataError
from logitkit.formula.bins import Bins
from logitkit.formula.categories import MAX_COLUMNS, Category
from logitkit.formula.encoding import Encoder, Recipe
from logitkit.formula.expression import Binned, Column, Level, Piecewise, Transform
from logitkit.formula.factors import MAX_EDGES
from logitkit.formula.formula import parse
from logitkit.formula.frame_reader import Kind
from logitkit.formula.learning import State, numeric_variables
from logitkit.formula.levels import OTHER_LEVEL
from logitkit.formula.smooth_basis import FEWEST_KNOTS
from logitkit.tables.codebooks import Codebook, MissingCode

T = TypeVar("T")
Finite: TypeAlias = Annotated[float, Meta(ge=-float_info.max, le=float_info.max)]
Size: TypeAlias = Annotated[float, Meta(ge=0, lt=1e308)]
Positive: TypeAlias = Annotated[float, Meta(gt=0, lt=1e308)]
Count: TypeAlias = Annotated[int, Meta(ge=0, lt=2**62)]
# JSON can hold a lone surrogate (half of a UTF-16 pair), which a pandas index cannot.
_Text: TypeAlias = Annotated[str, Meta(pattern=r"^[^\ud800-\udfff]*$")]
_Index: TypeAlias = Annotated[int, Meta(ge=0)]
SavedLevel: TypeAlias = _Text | bool | int | Finite


class SavedCategory(Struct, omit_defaults=True):
    """The other fields are indices of `levels`.

    `if_missing` takes the gaps under imputation. If rare levels were pooled, `if_other` takes any
    value that is not listed.
    """

    levels: list[SavedLevel]
    baseline: _Index
    if_missing: _Index | None
    if_other: _Index | None = None


class SavedBins(Struct):
    """The bins of a `cut`, `bin` or `woe`.

    A value is in one cell: an interval between `edges`, one of `values`, or last the missing cell.
    The `values` are special codes or, if `is_category`, levels, and a category's single interval
    takes unlisted levels. `places` has each cell's bin, or -1. The other lists have an entry per
    bin, and the last two can be null for a `cut`.
    """

    is_category: bool
    edges: list[Finite]
    values: list[SavedLevel]
    places: list[Annotated[int, Meta(ge=-1)]]
    labels: list[_Text]
    counts: list[Annotated[float, Meta(gt=0, le=float_info.max)]]
    events: list[Annotated[float, Meta(ge=0, le=float_info.max)]] | None
    woe: list[Finite] | None

    def restored(self, node: Binned) -> Bins:
        edges, size = np.array(self.edges, np.float64), len(self.labels)
        expect("bins", bool(np.all(edges[:-1] < edges[1:])) and are_levels(self.values))
        expect("bins", node.edges in (None, tuple(self.edges)) and len(edges) <= MAX_EDGES)
        if self.is_category:
            expect("bins", not self.edges and isinstance(node.argument, Column))
        else:
            expect("bins", self.values == [*node.special] and str not in map(type, self.values))
        expect("bins", len(self.places) == len(edges) + len(self.values) + 2)
        expect("bins", size > 0 and set(self.places) - {-1} == set(range(size)))
        expect("bins", len(set(self.labels)) == size == len(self.counts))
        parts = np.array(self.places), self.labels, np.array(self.counts)
        if self.events is None or self.woe is None:
            expect("bins", not node.reads_outcome)
            return Bins(self.is_category, edges, self.values, *parts, None, None)
        expect("bins", len(self.events) == len(self.woe) == size)
        outcome = np.array(self.events), np.array(self.woe)
        others = parts[2] - outcome[0]
        expect("bins", bool(others.min() >= 0 and others.any() and outcome[0].any()))
        return Bins(self.is_category, edges, self.values, *parts, *outcome)


class SavedTransform(Struct):
    """A `center`, `scale`, `poly` or spline, as polynomials in ``(x - origins[piece]) / unit``.

    The piece is the number of `breaks` at or below ``x``. The `coefficients` are flattened by
    column, power and piece.
    """

    breaks: list[Finite]
    origins: list[Finite]
    unit: Finite
    coefficients: list[Finite]

    def restored(self, transform: Transform) -> Piecewise:
        breaks, pieces = np.array(self.breaks), len(self.breaks) + 1
        width = transform.width
        if transform.kind == "s":  # it has fewer knots than were asked for if its values are few
            expect("transforms", FEWEST_KNOTS <= len(breaks) <= transform.knot_count)
            width = len(breaks) - 1
        shape = width, 2 if transform.kind == "scale" else transform.degree + 1, pieces
        expect("transforms", self.unit != 0 and bool(np.all(breaks[:-1] < breaks[1:])))
        expect("transforms", len(self.origins) == pieces)
        expect("transforms", len(self.coefficients) == np.prod(shape))
        coefficients = np.reshape(self.coefficients, shape)
        return Piecewise(breaks, np.array(self.origins), self.unit, coefficients)


class SavedCross(Struct):
    """A cross of over 10,000 cells, with the `levels` of those that were seen at fitting.

    Only those cells have columns. Without a penalty, no other has a prediction.
    """

    factors: list[str]
    levels: list[list[_Index]]


class SavedCodebook(Struct):
    """Lets new rows hold the codes or the labels of a column of a Stata or SPSS file.

    `labels` are pairs of a code and a label. `missing` are triples of the lowest code, the highest
    code, and a label or "".
    """

    labels: list[tuple[_Text | Finite, _Text]]
    missing: list[tuple[Finite, Finite, _Text]]

    def restored(self) -> Codebook:
        return Codebook(dict(self.labels), tuple(MissingCode(*one) for one in self.missing))


class SavedEncoder(Struct):
    """How a table becomes the model's columns.

    Attributes:
        formula: Its text. It is null for a data frame without a formula.
        columns: Those that ``.`` stands for or, without a formula, all of them.
        intercept: Whether categories are coded beside an intercept.
        all_levels: Whether baselines get columns too.
        medians: What replaces a missing number. It is null without imputation.
        shares: By category, each level's share of the training weight, for ``unseen="average"``.
    """

    formula: _Text | None
    columns: list[_Text]
    intercept: bool
    all_levels: bool
    kinds: dict[_Text, Kind]
    medians: dict[str, Finite] | None
    categories: dict[str, SavedCategory]
    # Transforms are listed in the order of first use, and a nested transform comes before the one
    # around it.
    transforms: list[SavedTransform]
    cells: list[SavedCross]
    shares: dict[str, list[Annotated[float, Meta(ge=0, le=1)]]] = {}
    bins: dict[str, SavedBins] = {}
    codebooks: dict[_Text, SavedCodebook] = {}

    def restored(self) -> Encoder:
        expect("columns", len(set(self.columns)) == len(self.columns) <= MAX_COLUMNS)
        formula = None if self.formula is None else parse(self.formula)
        recipe = Recipe(formula, tuple(self.columns), self.intercept, self.all_levels)
        structure, state = recipe.structure(), State(self.kinds, self.medians)
        expect("kinds", self.kinds.keys() == set(structure.variables))

        for name, factor in structure.factors.items():
            is_column = isinstance(factor.expression, Column)
            is_text = is_column and self.kinds[factor.variables[0]] == "category"
            expect("categories", (factor.declared_category or is_text) == (name in self.categories))
        for name, saved in self.categories.items():
            levels, baseline, if_missing, if_other = category = Category(
                *msgspec.structs.astuple(saved)
            )
            expect("categories", name in structure.factors and are_levels(levels))
            expect("categories", if_other is None or levels[if_other:][:1] == [OTHER_LEVEL])
            expect("categories", max(baseline, if_missing or 0) < len(levels))
            is_column = isinstance(structure.factors[name].expression, Column)
            is_imputed = is_column and self.medians is not None
            expect("categories", is_imputed == (if_missing is not None))
            state.categories[name] = category
        expect("bins", self.bins.keys() == structure.binned.keys())
        for name, node in structure.binned.items():
            state.bins[name] = bins = self.bins[name].restored(node)
            expect("bins", node.is_woe or self.categories[name].levels == bins.labels)
        for name, shares in self.shares.items():
            expect("shares", name in self.categories and abs(sum(shares) - 1) < 1e-6)
            expect("shares", len(shares) == len(self.categories[name].levels))
            state.shares[name] = np.array(shares)
        if self.medians is not None:
            numeric = numeric_variables(structure, self.categories)
            expect("medians", self.medians.keys() == set(numeric))

        expect("transforms", len(self.transforms) == len(structure.transforms))
        for transform, basis in zip(structure.transforms, self.transforms, strict=True):
            state.bases[transform] = basis.restored(transform)
        for cross in self.cells:
            names, columns = tuple(cross.factors), cross.levels
            expect("cells", len(names) == len(columns) > 1 and set(names) <= self.categories.keys())
            distinct = len(set(zip(*columns, strict=False)))
            for name, column in zip(names, columns, strict=True):
                size = len(self.categories[name].levels)
                expect("cells", len(column) == distinct and max(column, default=0) < size)
            state.cells[names] = np.array(columns, dtype=np.intp).T
        state.codebooks = {name: one.restored() for name, one in self.codebooks.items()} or None
        return Encoder(recipe, state)


def to_plain(encoder: Encoder) -> dict[str, Any]:
    """Describe an encoder in plain JSON values, as `SavedEncoder` reads them."""
    recipe, state = encoder.recipe, encoder.state
    bases = (one._replace(coefficients=one.coefficients.ravel()) for one in state.bases.values())
    parts = recipe._asdict() | {
        "formula": recipe.formula and recipe.formula.text,
        "columns": list(recipe.columns),
        "kinds": state.kinds,
        "medians": state.medians,
        "categories": {name: SavedCategory(*one) for name, one in state.categories.items()},
        "transforms": [basis._asdict() for basis in bases],
        "cells": [{"factors": [*key], "levels": cells.T} for key, cells in state.cells.items()],
        "shares": state.shares,
        "bins": {
            name: {field: getattr(bins, field) for field in SavedBins.__struct_fields__}
            for name, bins in state.bins.items()
        },
    }
    if encoder.codebooks:
        parts["codebooks"] = {
            name: {"labels": [*map(list, labels.items())], "missing": [*map(list, missing)]}
            for name, (labels, missing) in encoder.codebooks.items()
        }
    return dict(msgspec.to_builtins(parts, enc_hook=lambda array: array.tolist()))


def convert(plain: object, schema: type[T]) -> T:
    """Check plain JSON values against a schema. Keys that it does not have are ignored."""
    try:
        return msgspec.convert(plain, schema)
    except (msgspec.ValidationError, UnicodeError) as error:
        fault = str(error).replace("$.", "").replace("`", "'")
        raise DataError(f"a part of it is missing or wrong ({fault[:300]}).") from None


def expect(part: str, holds: bool) -> None:
    if not holds:
        raise DataError(f"its part {part!r} is missing or wrong.")


def nullable(values: Floats) -> list[float | None]:
    """Flatten an array, with null for what JSON cannot hold."""
    return [value if math.isfinite(value) else None for value in values.ravel().tolist()]


def are_levels(levels: list[Level]) -> bool:
    """Whether they all differ, and no whole number is too large for a float."""
    too_large = any(isinstance(level, int) and abs(level) >= 1e308 for level in levels)
    return len(set(levels)) == len(levels) and not too_large
