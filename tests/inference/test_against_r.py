"""Inference against R, on the stored cases. `test_reference.py` checks the estimates."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import gammaln
from support import REFERENCE, as_table, assert_matches, fit_case, quiet_fit

pytestmark = pytest.mark.filterwarnings("ignore:.*rests on the likelihood")

# The keys that `test_reference.py` compares.
ELSEWHERE = {
    *("nobs", "coef", "loglik", "deviance", "null_deviance", "aic", "bic", "aliased", "classes"),
    *("thresholds", "n_nonzero", "objective", "fitted", "rows", "link", "separation", "profile_ci"),
}


class Case:
    """Each public method computes the value that the stored cases keep under its name."""

    def __init__(self, name):
        self._case = REFERENCE[name]
        self._options = self._case["options"]
        self._model, self._data = fit_case(name)
        self._facts = self._model._fitted.facts
        self._rows = self._case["expected"].get("rows")

    def _refit(self, **changes):
        return quiet_fit(self._case["formula"], self._data, **(self._options | changes))

    def se(self):
        return self._model.se

    def se_model(self):
        return self._refit(cov="model", cluster=None).se

    def cov_factor(self):
        if self._options["cov"] == "cluster":
            return self.n_clusters() / (self.n_clusters() - 1)
        if self._options["cov"] == "HC3":  # against the sandwich of the residuals over 1 - h
            steps = self._model.dfbetas() * self.se_model()
            return (self._model.se**2 / (steps**2).sum()).mean()
        return ((self._model.se / self._refit(cov="HC0").se) ** 2).mean()

    def n_clusters(self):
        return len(np.unique(self._model._fitted.require_training("").problem.source.whole.cluster))

    def thresholds_se(self):
        return np.sqrt(np.diag(self._model.cov))[len(self._model.coef) :]

    def rank(self):
        return self._facts.rank

    def df_resid(self):
        return self._model.nobs - self._facts.rank

    def sum_weights(self):
        return self._facts.sum_weights

    def sum_trials(self):
        return self._model.odds_ratios().groupby("term")["n"].sum().iloc[0]

    def bic_r(self):
        return self._model.bic + self.rank() * np.log(self._model.nobs / self.sum_weights())

    def loglik_null(self):
        return self._facts.null_loglik

    def loglik_kernel(self):
        trials = self._data[self._options["trials"]]
        events = self._data[self._case["formula"].split()[0]]
        ways = gammaln(trials + 1) - gammaln(events + 1) - gammaln(trials - events + 1)
        return self._model.loglik - ways.sum()

    def penalized_loglik(self):
        return -self._model.history["cost"].iloc[-1] * self._model.nobs

    def se_brglm2(self):
        fitted = self._model._fitted
        estimate = fitted.require_training("").estimates[0]
        objective = estimate.objective
        information = objective.hessian(objective.evaluate(estimate.solution.parameters))
        reported = estimate.mapping.report(np.eye(len(information)))
        return fitted.like_coef(
            np.sqrt(np.diag(reported.T @ np.linalg.solve(information, reported)))
        )

    def p(self):
        from logitkit.inference.profile import profile_p_values

        p = pd.Series(profile_p_values(self._model._fitted), self._model.coef.index)
        assert list(self._model.odds_ratios()["p"]) == list(p.iloc[1:])
        return p

    def n_strata(self):
        return len(set(self._model._fitted.require_training("").problem.observations.strata))

    def n_informative_strata(self):
        return len(np.unique(self._model._fitted.require_training("").problem.source.whole.groups))

    def link_se(self):
        return self._model.predict_interval(self._data.iloc[self._rows])["se"]

    def hat(self):
        return self._model.influence().loc[self._rows, "hat"]

    def cooks(self):
        return self._model.influence().loc[self._rows, "cooks"]

    def drop1(self):
        return self._model.anova()

    def vif(self):
        return self._model.vif()

    def ame(self):
        return self._model.marginal_effects()

    def ame_discrete(self):
        names = list(self._case["expected"]["ame_discrete"])
        return self._model.marginal_effects(discrete=True).loc[names]

    def auc(self):
        evaluation = self._model.evaluate(self._data)
        return [evaluation.auc, evaluation.auc_se, *evaluation.auc_ci]


load_case = cache(Case)
STORED = [(name, key) for name, case in REFERENCE.items() for key in case["expected"]]


@pytest.mark.filterwarnings("ignore:`auc_se` and `auc_ci` are DeLong's")
@pytest.mark.parametrize(("name", "key"), [pair for pair in STORED if hasattr(Case, pair[1])])
def test_stored_value_matches_r(name, key):
    got, expected = getattr(load_case(name), key)(), REFERENCE[name]["expected"][key]

    if key == "auc":
        expected = [expected["estimate"], expected["se"], *expected["ci"]]
    elif key in ("drop1", "vif", "ame", "ame_discrete"):
        assert sorted(got.index) == sorted(expected)
        expected = pd.DataFrame(expected).T
        got = got.loc[expected.index, expected.columns]
    assert_matches(name, got, expected, rtol=1e-6)


def test_every_stored_key_is_checked():
    others = (Path(__file__).parents[1] / "estimators" / "test_reference_fits.py").read_text()

    assert {key for _, key in STORED if not hasattr(Case, key)} == ELSEWHERE
    assert [key for key in ELSEWHERE if f'"{key}"' not in others] == []
    parts = {part for case in REFERENCE.values() for part in case["expected"].get("separation", ())}
    assert parts == {"kind", "n_perfectly_predicted", "status", "detectseparation"}


@pytest.mark.parametrize("name", [name for name in REFERENCE if "_separated" in name])
def test_the_direction_that_detectseparation_found_is_one_that_we_allow(name):
    separation = load_case(name)._model.separation
    theirs = REFERENCE[name]["expected"]["separation"].get("detectseparation")

    if theirs is None:
        assert separation is None
        return
    ours = separation.status
    assert ((ours == as_table(theirs, ours)) | (ours == "either")).to_numpy().all()


@pytest.mark.parametrize("name", ["endometrial_firth", "sex2_firth"])
def test_firth_anova_is_the_penalised_likelihood_ratio_of_logistf(name):
    expected = dict(list(REFERENCE[name]["expected"]["p"].items())[1:])

    assert_matches(name, load_case(name)._model.anova()["p"], expected, rtol=1e-6)
