"""Decide where a category drops its baseline, so that no term repeats what earlier ones span.

This is the rule of patsy and formulaic. A fully coded category spans the constant and its own
contrasts, so a term spans one subspace for each subset of its categories. A term gets the
subspaces that no earlier term has, joined back into fully coded factors where possible.
"""

from collections.abc import Collection, Iterator
from itertools import product
from typing import TypeAlias

from logitkit.formula import limits
from logitkit.formula.expansion import Structure, too_many_terms

# Factor names, each with whether it drops its baseline.
Coding: TypeAlias = tuple[tuple[str, bool], ...]


def code_terms(structure: Structure, spanning: Collection[str]) -> Iterator[list[Coding]]:
    """Yield each term's groups of columns. `spanning` names the factors that sum to one."""
    if not spanning:
        yield from ([tuple((name, False) for name in term)] for term in structure.terms)
        return
    subspaces = sum(2 ** sum(name in spanning for name in term) for term in structure.terms)
    if subspaces > limits.MAX_SUBSPACES:
        raise too_many_terms()

    spanned: set[frozenset[tuple[str, bool]]] = {frozenset()} if structure.intercept else set()
    for term in structure.terms:
        choices = [[(name, True), None] if name in spanning else [(name, False)] for name in term]
        codings = [tuple(filter(None, choice)) for choice in product(*choices)]
        new = [coding for coding in codings if frozenset(coding) not in spanned]
        spanned.update(map(frozenset, new))
        yield _join(new)


def _join(codings: list[Coding]) -> list[Coding]:
    ranks: dict[Coding, int] = {}
    for rank, coding in enumerate(sorted(codings, key=len)):
        while partners := [
            (ranks[rest], index, rest)
            for index, (_, reduced) in enumerate(coding)
            if reduced and (rest := coding[:index] + coding[index + 1 :]) in ranks
        ]:
            _, index, rest = min(partners)
            del ranks[rest]
            coding = (*coding[:index], (coding[index][0], False), *coding[index + 1 :])
        ranks[coding] = rank
    return list(ranks)
