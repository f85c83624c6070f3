"""Open the pickles of release 0.1, which name internal modules that are gone.

Its paths, cross-validations and baseline classifiers were pickled with all their internal objects.
Each name that is gone resolves to a `Placeholder`. The few that predictions need turn into
today's objects as they are loaded, and the rest, such as a fit's training data, are dropped.
"""

from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_GONE = {
    *("fitting", "io", "likelihoods", "results", "separation", "sources", "streaming"),
    *("formula.encoder", "formula.expansion", "formula.layout", "formula.piecewise"),
    *("formula.storage", "solve.penalties"),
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


_REBUILT = {
    "Encoder": _encoder,
    "Predictor": _predictor,
    "Fitted": _fitted,
    "Observations": _observations,
}


class _GoneModules(Loader):
    def exec_module(self, module: ModuleType) -> None:
        def placeholder(name: str) -> type:
            if name.startswith("__"):
                raise AttributeError(name)
            return type(name, (Placeholder,), {})

        vars(module)["__getattr__"] = placeholder
        if module.__name__ == "logitkit.results.fitted":  # named before any class of `_DROPPED`
            _admit_dropped()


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
    is_gone &= inner != "io.lazy"  # a scan pickled by itself must not open as a placeholder
    return ModuleSpec(name, _GoneModules(), is_package=True) if is_gone else None
