"""The terms of a model, and which of its columns can be estimated."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers, Mask
from logitkit.design.block import Block
from logitkit.fitted.fitted import Fitted
from logitkit.formula.column_coding import Term
from logitkit.problem.problem import Problem


def model_terms(fitted: Fitted) -> list[Term]:
    """The terms, with positions that index the predictor's `names`. A matrix has one a column."""
    predictor = fitted.predictor
    if predictor.encoder is None:
        named = list(enumerate(predictor.names))[predictor.intercept :]
        return [Term(name, np.array([place]), (name,), frozenset([name])) for place, name in named]
    absorbed = len(predictor.encoder.names) - len(predictor.names)
    return [_moved(term, absorbed) for term in predictor.encoder.terms]


def _moved(term: Term, absorbed: int) -> Term:
    places = term.level_positions
    if places is not None:
        places = np.where(places < 0, -1, places - absorbed)
    return replace(term, positions=term.positions - absorbed, level_positions=places)


def is_estimated(fitted: Fitted) -> Mask:
    """Mark the model's columns that are not aliased."""
    return np.array([name not in fitted.facts.aliased for name in fitted.predictor.names], bool)


def in_every_class(fitted: Fitted, columns: Integers, scores: Integers | None = None) -> Integers:
    """The places, among the reported numbers, of these columns' coefficients."""
    scores = fitted.family.estimated_scores if scores is None else scores
    return np.ravel(scores[:, None] * fitted.predictor.coef.shape[1] + columns)


def stack_fits(fitted: Fitted, tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Join a table for each separate fit, of which only a one-vs-rest model has several."""
    if len(tables) == 1:
        return tables[0]
    return pd.concat(tables, keys=fitted.family.classes, names=["class"])


def least_squares(gram: Floats, products: Floats) -> Floats:
    """Solve normal equations whose columns may be dependent and in any units."""
    scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    solution = np.linalg.lstsq(gram / np.outer(scale, scale), products / scale, rcond=1e-14)[0]
    return np.asarray(solution / scale)


def alias_relations(fitted: Fitted, problem: Problem) -> Floats:
    """Return columns x aliased: combinations of columns that are constant in the training rows."""
    names, aliased = fitted.predictor.names, fitted.facts.aliased
    relations = np.zeros((len(names), len(aliased)))
    if not aliased:
        return relations
    place = {name: index for index, name in enumerate(names)}
    involved = sorted({place[name] for own, parts in aliased.items() for name in (own, *parts)})
    gram = problem.source.reduce(partial(_gram, np.append(problem.layout.positions[involved], 0)))
    for relation, (own, parts) in zip(relations.T, aliased.items(), strict=True):
        places = [place[name] for name in parts]
        rows = np.append(np.searchsorted(involved, places), len(involved))  # the ones come last
        products = gram[rows, involved.index(place[own])]
        relation[places] = -least_squares(gram[np.ix_(rows, rows)], products)[:-1]
        relation[place[own]] = 1.0
    return relations


def _gram(columns: Integers, block: Block) -> Floats:
    distinct, places = np.unique(columns, return_inverse=True)
    return block.design.gram(block.row_weights(), distinct)[np.ix_(places, places)]


def term_name(term: str, labels: Mapping[str, str] | None = None) -> str:
    """A term or column as a reader knows it, with the `labels` of its variables if it has any."""
    name = _unwrapped(term)
    if not labels:
        return name

    def labelled(found: re.Match[str]) -> str:
        variable = _unwrapped(found[0])
        if (label := labels.get(variable)) is None:
            return found[0]
        return label if list(labels.values()).count(label) == 1 else f"{label} ({variable})"

    # Each factor of an interaction, but neither a level in brackets nor a function's argument.
    factors = r"\[[^\]]*\]|`[^`]*`|[\w.]*\((?:[^()]|\([^()]*\))*\)|[^:\[(`]+"
    return re.sub(r"(?s).+", labelled, name) if name in labels else re.sub(factors, labelled, name)


def _unwrapped(term: str) -> str:
    """A term without the formula's wrapping: ``race`` for ``C(race, baseline=2)``."""
    category = r"C\((?:([\w.]+)|`([^`]+)`)(?:, [^:]*)?\)"
    found = re.fullmatch(rf"{category}|I\(((?:`[^`]+`|[^():`])+)\)|`([^`]+)`", term)
    return next(filter(None, found.groups())).replace("`", "") if found else term


def level_name(level: object) -> str:
    """One gap turns a column of whole numbers into floats, but a reader still expects 2."""
    return str(level).removesuffix(".0") if isinstance(level, float) else str(level)
