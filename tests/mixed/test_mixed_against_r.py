"""Random effects agree with lme4 and glmmTMB."""

import json

import numpy as np
import pytest
from mixed_support import FOLDER, data
from numpy.testing import assert_allclose
from support import quiet_fit, read_cases

import logitkit as lk

CASES, MORE = read_cases(FOLDER / "cases"), json.loads((FOLDER / "more.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_reference_case(name):
    case = CASES[name]
    table, expected = data(case["data"]), case["expected"]
    model = lk.fit(case["formula"], table, **case["options"])
    random = model.random

    def check(key, got, wanted):
        if isinstance(wanted, dict):
            assert list(got.index) == list(wanted)
            wanted = list(wanted.values())
        assert_allclose(got, wanted, **case["tolerance"][key], err_msg=key)

    assert (model.nobs, random.singular) == (expected["nobs"], expected["singular"])
    assert {group: len(one) for group, one in random.effects.items()} == expected["n_groups"]
    for key in ("coef", "se", "loglik"):
        check(key, getattr(model, key), expected[key])
    check("fitted", model.predict_proba(table)[expected["rows"], 1], expected["fitted"])
    for group, sds in expected["sd"].items():
        check("sd", random.sd[group], sds)
        for label, modes in expected["modes"][group].items():
            check("modes", random.effects[group].rename(str).loc[label], modes)
    for group, correlation in expected.get("corr", {}).items():
        check("corr", random.corr[group].iloc[1, 0], correlation)


def test_the_default_is_the_exact_integral():
    case = CASES["toenail_quadrature"]
    model = lk.fit(case["formula"], data("toenail"))

    assert_allclose(model.loglik, case["expected"]["loglik_integral"], atol=1e-3)
    assert_allclose(model.random.sd["ID"], 4.0066, atol=1e-3)


def test_nested_intercepts_get_the_exact_integral():
    """Against a separate quadrature in R, with 11 adaptive outer points and 80 inner ones."""
    model = lk.fit("immun ~ kid2p + rural + pcInd81 + (1 | comm/mom)", data("guimmun"))

    assert_allclose(model.loglik, -1335.0494914, atol=5e-3)
    assert_allclose(model.coef, [-0.2131917, 1.6775307, -1.0649303, -1.6588532], atol=1e-3)
    assert_allclose(model.se, [0.3058169, 0.2129182, 0.2838583, 0.3564407], atol=1e-3)
    assert_allclose(np.concatenate([*model.random.sd.values()]), [1.016858, 2.274140], atol=7e-4)


def test_sound_crossed_groups_keep_the_laplace_fit():
    case = CASES["verbagg_crossed"]
    model = lk.fit(case["formula"], data("verbagg"))

    assert_allclose(
        model.coef, list(case["expected"]["coef"].values()), **case["tolerance"]["coef"]
    )


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("independent", "r2 ~ btype + Anger + (btype || id)"),
        ("three_columns", "r2 ~ btype + (0 + btype | id)"),
        ("crossed_slope", "r2 ~ situ + Gender + (situ | id) + (1 | item)"),
        ("cells_offset", "use ~ urban + (1 | district:urban)"),
    ],
)
def test_other_terms(name, formula):
    if name == "cells_offset":
        table = data("contraception")
        model = lk.fit(formula, table, offset=table.age / 50, quadrature=1)
    else:
        model = quiet_fit(formula, data("verbagg").query("id <= 100"), quadrature=1)
    expected = MORE["fits"][name]

    assert model.random.singular == (name == "three_columns")
    assert_allclose(model.coef, expected["coef"], atol=1e-4)
    assert_allclose(model.se, expected["se"], rtol=1e-3)
    assert_allclose(model.loglik, expected["loglik"], atol=1e-5)
    assert_allclose(np.concatenate([*model.random.sd.values()]), expected["sd"], atol=1e-4)


def test_profiles_tests_and_errors_of_effects():
    model = lk.fit("incidence ~ C(period) + (1 | herd)", data("cbpp"), trials="size", quadrature=1)
    limits = [model.random.conf_int()[["lower", "upper"]], model.conf_int(method="profile")]

    assert_allclose(np.vstack(limits), MORE["profile"], atol=3e-4)
    assert_allclose(model.anova().loc["C(period)", ["df", "lr"]], [3, MORE["lr"]], atol=1e-4)
    assert_allclose(model.random.effect_se["herd"]["Intercept"], MORE["effect_se"], atol=1e-4)
