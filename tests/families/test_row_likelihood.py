"""Whatever needs a row likelihood fits the family's own model, or refuses it.

The probit families here are made as a contributor might make one: by subclassing `Binary`.
"""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import logitkit as lk
from logitkit.families import FAMILIES
from logitkit.families.binary import Binary, BinaryLikelihood
from logitkit.families.logit import LOGIT
from logitkit.families.row_likelihood import Moments, RowLikelihood, RowTerms

PROBIT = sm.families.Binomial(sm.families.links.Probit())
GEE = {"cluster": "g", "correlation": "exchangeable"}


class ProbitRows(RowLikelihood):
    def _of_order(self, order, x, shares, weights):
        def of_event(x):
            ratio = np.exp(stats.norm.logpdf(x) - stats.norm.logcdf(x))
            second = ratio * (x + ratio)
            return [-stats.norm.logcdf(x), -ratio, second, ratio - second * (x + 2 * ratio)][order]

        values = shares * of_event(x) + (1 - shares) * (-1) ** order * of_event(-x)
        return values if weights is None else weights * values

    def terms(self, *rows):
        losses, first, second = (self._of_order(order, *rows) for order in range(3))
        return RowTerms(losses.sum(), first, second)

    def third_derivatives(self, *rows):
        return self._of_order(3, *rows)

    def moments(self, x, shares):
        mean = stats.norm.cdf(x)
        return Moments(shares - mean, mean * stats.norm.sf(x), stats.norm.pdf(x))


class WithRows(BinaryLikelihood):
    rows = ProbitRows()


class SumsOnly(BinaryLikelihood):
    """It replaces the loss, and says nothing of the logit's row likelihood that its parent has."""

    def evaluate(self, block, parameters, request=None):
        return WithRows(self.width).evaluate(block, parameters, request)


@pytest.fixture
def fit_probit(monkeypatch):
    def fit(kind, formula, table, **options):
        class Probit(Binary):
            name = "probit"

            def likelihood(self, width):
                return kind(width)

        monkeypatch.setitem(FAMILIES, "binary", Probit)
        return lk.fit(formula, table, family="binary", **options)

    return fit


@pytest.fixture
def table(rng):
    g, x = np.repeat(np.arange(150), 4), rng.normal(size=600)
    chance = stats.norm.cdf(0.3 + 0.9 * x + rng.normal(0, 0.7, 150)[g])
    return pd.DataFrame(
        {"g": g, "x": x, "n": 8, "y": rng.binomial(1, chance), "k": rng.binomial(8, chance)}
    )


@pytest.mark.parametrize("rows", [LOGIT, ProbitRows()])
def test_the_derivatives_and_moments_are_those_of_the_loss(rows, rng):
    x, shares, weights, step = rng.normal(0, 1.5, 9), rng.random(9), rng.random(9), 1e-5
    terms = rows.terms(x, shares, weights)
    up, down = (rows.terms(x + sign * step, shares, weights) for sign in (1, -1))
    errors, variances, mean_slopes = rows.moments(x, shares)

    assert_allclose(terms.residuals.sum(), (up.loss - down.loss) / (2 * step), 1e-6)
    assert_allclose(terms.curvatures, (up.residuals - down.residuals) / (2 * step), 1e-6)
    third = (up.curvatures - down.curvatures) / (2 * step)
    assert_allclose(rows.third_derivatives(x, shares, weights), third, 1e-6, 1e-9)
    assert_allclose(variances, (shares - errors) * (1 - shares + errors))
    assert_allclose(terms.residuals, -weights * errors * mean_slopes / variances)


@pytest.mark.parametrize("kind", [WithRows, SumsOnly])
def test_the_plain_fit_is_a_probit(kind, fit_probit, table):
    expected = sm.Probit(table.y, sm.add_constant(table.x)).fit(disp=False)
    model = fit_probit(kind, "y ~ x", table)

    assert_allclose(model.coef, expected.params, 1e-6)
    assert_allclose(model.se, expected.bse, 1e-5)


def test_a_gee_solves_the_equations_of_the_row_likelihood(fit_probit, table):
    model = fit_probit(WithRows, "y ~ x", table, cov="cluster", **GEE)

    working = sm.cov_struct.Exchangeable()
    peer = sm.GEE(table.y, sm.add_constant(table.x), table.g, family=PROBIT, cov_struct=working)
    # Without its corrections for degrees of freedom, statsmodels' correlation is geepack's.
    expected = peer.fit(ddof_scale=0, ctol=1e-10)
    assert_allclose(model.coef, expected.params, 1e-6)
    assert_allclose(model.se, expected.bse, 1e-6)


def test_the_dispersion_is_that_of_the_row_likelihood(fit_probit, table):
    counts = np.column_stack([table.k, table.n - table.k])
    expected = sm.GLM(counts, sm.add_constant(table.x), PROBIT).fit(tol=1e-12)

    model = fit_probit(WithRows, "k ~ x", table, trials="n", cov="quasi")

    assert_allclose(model.dispersion, expected.pearson_chi2 / expected.df_resid, 1e-6)


@pytest.mark.parametrize(
    ("kind", "formula", "options"),
    [
        *(
            (kind, formula, options)
            for kind in (WithRows, SumsOnly)
            for formula, options in [
                ("y ~ x + (1 | g)", {}),
                ("y ~ x + (1 | g)", {"quadrature": 1}),
                ("y ~ x", {"penalty": lk.Firth()}),
                ("y ~ x", {"cluster": "g", "cov": "CR2"}),
                ("y ~ x", {"solver": lk.GradientDescent()}),
            ]
        ),
        (SumsOnly, "y ~ x", GEE),
        (SumsOnly, "k ~ x", {"trials": "n", "cov": "quasi"}),
    ],
)
def test_what_needs_more_than_the_family_gives_is_refused(
    kind, formula, options, fit_probit, table
):
    with pytest.raises(lk.DataError, match=r"(not|only) implemented"):
        fit_probit(kind, formula, table, **options)


def test_sums_alone_give_no_robust_errors_and_no_dispersion(fit_probit, table):
    with pytest.raises(lk.UnavailableError, match="not implemented"):
        _ = fit_probit(SumsOnly, "y ~ x", table, cov="HC0").se
    with pytest.raises(lk.UnavailableError):
        _ = fit_probit(SumsOnly, "k ~ x", table, trials="n").dispersion
