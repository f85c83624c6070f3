"""Open the pickles of release 0.1, which name internal modules that are gone.

Its paths, cross-validations and baseline classifiers were pickled with all their internal objects.
A name that is gone, and has not just moved, resolves to a `Placeholder`. The few that predictions
need turn into today's objects as they are loaded. The rest, such as training data, are dropped.
"""

from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_GONE = {
    *("fitting", "io", "likelihoods", "results", "separation", "sources", "streaming"),
    *("formula.encoder", "formula.expansion", "formula.layout", "formula.piecewise"),
    *("formula.storage", "solve.penalties", "evaluation.outcomes"),
    *("inference.account", "inference.noted", "inference.odds"),
}
# Classes that have only moved, and the modules that now hold them.
_MOVED = {
    "Account": "display.summary",
    "NotedFrame": "display.frames",
    "OddsRatios": "display.odds_table",
    "Scan": "tables.deferred",
    "Summary": "display.summary",
    "Truth": "evaluation.scored",
}
# Classes of modules that may remain. They get a placeholder if they have been moved or renamed.
_DROPPED = {
    "design.block": ("Block",),
    "design.build": ("Layout",),
    "design.explicit": ("Explicit",),
    "design.extended": ("Extended",),
    "design.stacked": ("Stacked",),
    "design.storage": ("Dense", "Sparse"),
    "solve.loop": ("Solution",),
    "solve.objective": ("Objective",),
}


class Placeholder:
    """Keeps what was pickled: a named tuple's `values`, or another object's attributes."""

    values: tuple[Any, ...]

    def __new__(cls, *values: Any) -> "Placeholder":
        self = super().__new__(cls)
        self.values = values
        return self

    def __setstate__(self, state: Any) -> None:
        if rebuild := _REBUILT.get(type(self).__name__):
            # Pickle already refers to this object, so it must itself become the new one.
            new = rebuild(state)
            self.__dict__, self.__class__ = vars(new), type(new)
        elif isinstance(state, dict):
            self.__dict__ = state


def _encoder(old: dict[str, Any]) -> Any:
    from logitkit.formula.encoding import Encoder, Recipe
    from logitkit.formula.expression import Piecewise
    from logitkit.formula.formula import parse
    from logitkit.formula.learning import State

    (formula, *rest), state = old["_recipe"].values, old["state"]
    bases = {transform: Piecewise(*basis.values) for transform, basis in state.bases.items()}
    state = State(state.kinds, state.medians, state.categories, bases, state.cells)
    return Encoder(Recipe(formula and parse(formula.text), *rest), state)


def _predictor(old: dict[str, Any]) -> Any:
    from logitkit.fitted.predictor import Predictor
    from logitkit.fitted.schema import SavedOutcome

    outcome = old["outcome"]
    family = SavedOutcome(outcome.name, outcome.family, outcome.classes, outcome.special).restored()
    # A penalised fit is never separated, and these results have the default threshold.
    parts = old["encoder"], old["intercept"], old["coef"], old["cutpoints"]
    return Predictor(family, *parts, offset=old["offset"], positional=old["positional"])


def _fitted(old: dict[str, Any]) -> Any:
    from logitkit.fitted.fitted import Fitted
    from logitkit.fitted.schema import SavedFacts

    facts = SavedFacts(**vars(old["facts"])).restored()
    return Fitted(old["predictor"], facts, column_means=old["column_means"])


def _observations(old: dict[str, Any]) -> Any:
    """A baseline classifier is evaluated and drawn on its own rows."""
    from logitkit.formula.formula import parse
    from logitkit.problem.observations import Observations

    formula = old["formula"] and parse(old["formula"].text)
    features, response, name = old["features"], old["response"], old["response_name"]
    kept = {"positions": old["positions"], "dropped": old["dropped"], "is_borrowed": False}
    return Observations(features, formula, response, name, **kept)


def _read_options(old: dict[str, Any]) -> Any:
    from logitkit.tables.request import ReadOptions

    return ReadOptions(**old)


def _restore_evaluation(evaluation: Any, state: dict[str, Any]) -> None:
    """The class remains, so this is given today's pickles too."""
    from logitkit.display.evaluation_text import PrintedEvaluation
    from logitkit.evaluation.scored import Scored
    from logitkit.families import FAMILIES

    if "_scores" in state:
        state.pop("_rankings", None)  # a cache of objects that have changed
        facts = state["nobs"], state["in_sample"], state["dropped"]
        rows = Scored(state["_truth"], state.pop("_scores"), False, *facts)
        family = FAMILIES["multinomial"](state.pop("_name"), state["classes"])  # for its name
        state |= {"_rows": rows, "_family": family, "_costs": None}
        evaluation.__class__ = PrintedEvaluation
    vars(evaluation).update(state)


_REBUILT = {
    "ReadOptions": _read_options,
    "Encoder": _encoder,
    "Predictor": _predictor,
    "Fitted": _fitted,
    "Observations": _observations,
}


class _GoneModules(Loader):
    def exec_module(self, module: ModuleType) -> None:
        def find_class(name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            if name in _MOVED:
                return getattr(import_module(f"logitkit.{_MOVED[name]}"), name)
            return type(name, (Placeholder,), {})

        vars(module)["__getattr__"] = find_class
        if module.__name__ == "logitkit.results.fitted":  # named before any class of `_DROPPED`
            _admit_dropped()
        if module.__name__ == "logitkit.evaluation.outcomes":  # named by an evaluation's state
            kind = import_module("logitkit.evaluation.metrics").Evaluation
            kind.__setstate__ = _restore_evaluation


def _admit_dropped() -> None:
    for home, names in _DROPPED.items():
        for name in names:
            kind = vars(import_module(f"logitkit.{home}")).setdefault(name, Placeholder)
            if issubclass(kind, tuple):  # pickle will make one without values, and then fill it
                kind.__new__.__defaults__ = tuple(map(kind._field_defaults.get, kind._fields))
                kind.__setstate__ = lambda self, state: None


def find_spec(name: str) -> ModuleSpec | None:
    """Supply a module of the release, given its full name, which no file has any more."""
    inner = name.removeprefix("logitkit.")
    is_gone = inner in _GONE or inner in _DROPPED or inner.split(".")[0] in _GONE
    return ModuleSpec(name, _GoneModules(), is_package=True) if is_gone else None
