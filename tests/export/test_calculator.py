"""The risk calculator, filled in with a real browser."""

import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from playwright.sync_api import sync_playwright
from support import reference_data

import logitkit as lk

MARKUP = "</script><img src=x onerror=document.title='run'>"
DATA = reference_data("birthwt")
DATA = DATA.assign(
    race=DATA.race.map({1: "white", 2: "black", 3: MARKUP}),
    grade=np.digitize(DATA.bwt, [2_500, 3_200]),
    seen=pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.index * 7 % 400, "D"),
    gappy=DATA.lwt.mask(DATA.index % 6 == 0),
)
MODELS = {
    "splines": ("low ~ rcs(age, 4) * smoke + ns(log(lwt), df=3) + race", {}),
    "polynomials and dates": ("low ~ poly(age, 2) + bs(lwt, df=4) + seen + I(ptl > 0)", {}),
    "bins with gaps": ("low ~ woe(cut(gappy, [110, 140])) + C(ht)", {}),
    "ordinal": ("grade ~ age + race", {"family": "ordinal"}),
    "multinomial": ("grade ~ sqrt(lwt) + smoke", {}),
    "an offset": ("low ~ age", {"offset": "ui"}),
}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser, tmp_path):
    """Open a model's calculator with no network. The test fails on any error or further request."""
    context, faults = browser.new_context(offline=True), []

    def opened(model, **options):
        model.calculator(path := tmp_path / "risk.html", **options)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url == path.as_uri() or faults.append(sent.url))
        page.goto(path.as_uri())
        return page

    yield opened
    context.close()
    assert not faults


def fill_in(page, row):
    for field in page.locator(".field").all():
        value, control = row[field.locator("label").first.inner_text()], field.locator("[required]")
        if field.locator("select").count():
            control.select_option(label=str(value))
            continue
        if (unknown := field.locator("[type=checkbox]")).count():
            unknown.set_checked(bool(pd.isna(value)))
        if pd.notna(value):
            control.fill(str(value).removesuffix(" 00:00:00"))


def shown(page):
    return [one.get_attribute("value") for one in page.locator("data").all()]


@pytest.mark.parametrize("kind", MODELS)
def test_the_page_agrees_with_predict_proba(kind, open_page):
    formula, options = MODELS[kind]
    model, rows = lk.fit(formula, DATA, **options), DATA.iloc[[0, 1, 50, 131, 188]]
    page, expected = open_page(model), model.predict_proba(rows)

    for row, probabilities in zip(rows.to_dict("records"), expected, strict=True):
        fill_in(page, row)
        found = np.array(shown(page), float)
        assert_allclose(found, probabilities[-len(found) :], 1e-10)


def test_the_page_says_what_is_wrong_with_a_value(open_page):
    page = open_page(lk.fit("low ~ log(lwt)", DATA))
    expected = {"": "Still to enter", "1,500": "Please correct", "abc": "Please correct"}
    for text, message in (expected | {"-5": "no estimate", "900": "Outside the range"}).items():
        fill_in(page, {"lwt": text})
        assert message in page.locator("#message").inner_text()
        assert bool(shown(page)[0]) == (text == "900")


def test_names_and_levels_stay_text(open_page):
    page = open_page(lk.fit("low ~ race", DATA), note=MARKUP, labels={"race": MARKUP})
    fill_in(page, {MARKUP: MARKUP})
    assert page.locator("img").count() == 0
    assert float(shown(page)[0]) == pytest.approx(DATA.low[DATA.race == MARKUP].mean())


def test_groups_labels_are_written_only_by_choice(tmp_path):
    model = lk.fit("low ~ age + (1 | ward)", DATA.assign(ward="ward-" + DATA.race.str[:2]))
    with pytest.raises(lk.DataError, match="with_random"):
        model.calculator(path := tmp_path / "risk.html")
    model.with_random("average").calculator(path)
    assert "ward-" not in path.read_text()
