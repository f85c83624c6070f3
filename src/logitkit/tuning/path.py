"""Fits along a sequence of penalty strengths."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats
from logitkit.choices import ElasticNet, Factors, GroupLasso, Lasso, Ridge, Shrinking
from logitkit.display.tuning_plots import draw_path
from logitkit.errors import DataError, DataWarning, Notice, emit_warnings
from logitkit.estimators import penalised_problem
from logitkit.estimators.maximum_likelihood import null_loss
from logitkit.fitted.assemble import assemble
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.model_file import from_content, to_content
from logitkit.model import Model
from logitkit.problem.data import open_data
from logitkit.problem.options import Options
from logitkit.problem.problem import Problem, build_problem
from logitkit.problem.trends import keeping_trends
from logitkit.progress import progress_line
from logitkit.threads import parallel

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A path has this many strengths of the penalty, unless they are given.
DEFAULT_ALPHAS = 100


class Path:
    """A `Model` for each of `alphas`: ``path[i]`` is the one for ``path.alphas[i]``."""

    def __init__(self, alphas: Floats, fits: list[Fitted]) -> None:
        self.alphas = alphas
        self._fits = fits

    def __len__(self) -> int:
        return len(self._fits)

    def __getitem__(self, index: int) -> Model:
        return Model(self._fits[index])

    @property
    def coef(self) -> pd.DataFrame:
        """One row of coefficients per alpha."""
        first = self._fits[0]
        table = np.array([fitted.estimates[first.shown] for fitted in self._fits])
        return pd.DataFrame(table, pd.Index(self.alphas, name="alpha"), first.shown_index())

    @property
    def nonzero(self) -> list[int]:
        """How many coefficients are not zero at each alpha, intercepts apart."""
        return [
            int(np.count_nonzero(f.predictor.coef[:, f.predictor.intercept :])) for f in self._fits
        ]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each coefficient against alpha, naming the ten that outlast the others."""
        first = self._fits[0]
        coef = first.predictor.coef
        is_slope = (first.shown < coef.size) & (
            first.shown % coef.shape[1] >= first.predictor.intercept
        )
        return draw_path(self.coef.loc[:, is_slope], self.nonzero, ax)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle what the model files would hold, which later releases can open."""
        return _unpickle, (self.alphas.tolist(), [*map(to_content, self._fits)])

    def __repr__(self) -> str:
        first, last = self.alphas[[0, -1]]
        return f"<logitkit path: {len(self)} alphas from {first:.3g} to {last:.3g}>"


def _unpickle(alphas: list[float], contents: list[dict[str, Any]]) -> Path:
    return Path(np.array(alphas), [*map(from_content, contents)])


def fit_path(
    formula: Any,
    data: Any = None,
    *,
    l1_ratio: float = 1.0,
    alphas: Sequence[float] | int | None = None,
    standardize: bool = True,
    factors: Factors = None,
    grouped: bool = False,
    **options: Any,
) -> Path:
    """Fit the lasso, ridge (``l1_ratio=0``) or an elastic net at many strengths, quickly.

    `alphas` lists the strengths, or says how many (100). They then fall geometrically from the
    least that leaves every coefficient at zero, to 1e-4 of that (1e-2 unless there are more rows
    than columns). Ridge starts a thousand times higher, and ends at the same place.
    With `grouped`, the penalty is `GroupLasso`. Other arguments are as for `fit` and `Ridge`.
    """
    settings = path_options(l1_ratio, standardize, factors, grouped, options)
    with parallel(settings.threads):
        problem = build_problem(open_data(formula, data, settings, check=True))
        path, notices = fit_alphas(problem, alphas)
    emit_warnings(notices)
    return path


def path_options(
    l1_ratio: float, standardize: bool, factors: Factors, grouped: bool, options: dict[str, Any]
) -> Options:
    for name in ("penalty", "solver"):
        if options.get(name) is not None:
            raise DataError(f"A path takes no `{name}`. Pass l1_ratio=0 for ridge, or 1 for lasso.")
    penalty: Shrinking = ElasticNet(1.0, l1_ratio, standardize, factors=factors)
    if l1_ratio in (0, 1):
        penalty = (Lasso if l1_ratio else Ridge)(1.0, standardize, factors=factors)
    if not isinstance(grouped, bool | np.bool_):
        raise DataError(f"`grouped` must be True or False, not {grouped!r}. The groups are terms.")
    if grouped and l1_ratio != 1:
        raise DataError("The group lasso has no ridge part. Leave out `l1_ratio` or `grouped`.")
    if grouped:
        penalty = GroupLasso(1.0, standardize, factors=factors)
    return Options.from_keywords(options | {"penalty": penalty})


def fit_alphas(problem: Problem, alphas: Any) -> tuple[Path, list[Notice]]:
    """Fit the problem with each of `alphas` in place of its penalty's own strength."""
    options, penalty = problem.options, problem.options.penalty
    assert isinstance(penalty, Shrinking)
    parts = [penalised_problem(part) for part in problem.parts()]
    largest = max(part.null_solution[1] for part in parts)
    strengths = _strengths(alphas, largest, problem, penalty.l1_ratio)
    order = np.argsort(-strengths, kind="stable")
    null = null_loss(problem)
    paths = [part.path(strengths[order].tolist()) for part in parts]
    fits: dict[int, Fitted] = {}
    warned: dict[type[Warning], list[tuple[float, list[str]]]] = {}
    with progress_line(options.progress, "Path") as report:
        for index, estimates in zip(order, zip(*paths, strict=True), strict=True):
            at_alpha = replace(options, penalty=replace(penalty, alpha=float(strengths[index])))
            fits[index] = assemble(replace(problem, options=at_alpha), list(estimates), null)
            for kind in dict(found := fits[index].notices):
                texts = [text for other, text in found if other is kind]
                warned.setdefault(kind, []).append((strengths[index], texts))
            if report:
                report(f"alpha {len(fits)} of {len(order)}")
    predictors = (fit.predictor for fit in fits.values())
    if stricter := keeping_trends(problem, ((one.coef[0], None) for one in predictors)):
        return fit_alphas(stricter, alphas)
    # Only the first alpha's warnings of each kind are shown, with a count of the other alphas.
    notices: list[Notice] = []
    for kind, ((alpha, texts), *rest) in warned.items():
        where = f"At alpha {alpha:.3g}" + (f" and {len(rest):,} more" if rest else "")
        notices += [(kind, text if kind is DataWarning else f"{where}: {text}") for text in texts]
    return Path(strengths, [fits[index] for index in range(len(order))]), notices


def _strengths(alphas: Any, largest: float, problem: Problem, l1_ratio: float) -> Floats:
    if alphas is None or (isinstance(alphas, int | np.integer) and alphas > 0):
        smallest = 1e-4 if problem.rows > len(problem.layout.positions) else 1e-2
        # A ridge path starts at an alpha a thousand times higher than a lasso path does, but should
        # end at the same alpha.
        if not l1_ratio:
            smallest /= 1000
        return np.asarray((largest or 1.0) * np.geomspace(1, smallest, alphas or DEFAULT_ALPHAS))
    try:
        strengths = np.array(alphas, np.float64)
    except (TypeError, ValueError):
        strengths = np.empty(0)
    is_valid = np.isfinite(strengths) & (strengths > 0)
    if not (strengths.ndim == 1 and strengths.size and is_valid.all()):
        raise DataError("`alphas` must be a list of numbers above 0, or how many to choose.")
    return strengths
