"""Random effects as a reader sees them: in the summary, a caterpillar plot and the report."""

import math
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from logitkit.display.canvas import GREY, Axes, axes, caption, colour, literal, stripe
from logitkit.display.report_parts import MOST_PICTURES, picture
from logitkit.errors import UnavailableError, require_one_of
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.parts import parts_of
from logitkit.fitted.random_effects import LOGISTIC_VARIANCE
from logitkit.inference.conditions import require_overlap
from logitkit.inference.random_effects import RandomSummary
from logitkit.text import plural

# With more groups than this, a caterpillar plot shows ranks in place of names.
MOST_NAMED_GROUPS = 40
MOST_DRAWN_GROUPS = 400  # more bars would merge into a block
# One pass over the rows of a model with random effects costs about this many ordinary ones.
PASSES_WITH_GROUPS = 20
COLUMNS = ["estimate", "se", "lower", "upper"]


def random_tables(fitted: Fitted, level: float) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """Return, by caption, each grouping's estimate, se, lower and upper; and remarks on them."""
    if (random := fitted.predictor.random) is None:
        return {}, []
    summary, remarks = RandomSummary(fitted), parts_of(fitted).notes("variances")
    try:
        limits = summary.conf_int(level)
        remarks.append(f"Standard deviations: {limits.attrs['interval']}.")
    except UnavailableError:
        limits = None
    tables, correlations, iccs = {}, summary.corr, summary.icc
    for one in random.components:
        name, sds, rows = one.name, summary.sd[one.name], {}
        for column, sd in sds.items():
            known = [sd] if limits is None else limits.loc[[(name, column)]].to_numpy()[0]
            rows[f"SD of {column}"] = list(known)
        for i, j in combinations(range(len(sds)), 2):
            if one.slopes.sets[i] == one.slopes.sets[j]:
                pair = f"{sds.index[i]}, {sds.index[j]}"
                rows[f"Correlation of {pair}"] = [correlations[name].to_numpy()[i, j]]
        share = rows["Intraclass correlation"] = [iccs[name]]
        if limits is not None and list(limits.index) == [(name, "Intercept")]:
            ends = limits[["lower", "upper"]].to_numpy()[0]
            share += [math.nan, *(1 - LOGISTIC_VARIANCE / (ends**2 + LOGISTIC_VARIANCE))]
        cells = [dict(zip(COLUMNS, row, strict=False)) for row in rows.values()]
        tables[f"Random effects of {name}"] = pd.DataFrame(cells, list(rows), COLUMNS)
    return tables, remarks


def draw_caterpillar(
    fitted: Fitted,
    group: str | None,
    column: str | None,
    level: float,
    ax: Axes | None,
    identify: bool = True,
) -> Axes:
    """Each group's effect with its interval, from the lowest up. Labels need `identify`."""
    if fitted.predictor.random is None:
        raise UnavailableError(
            "This model has no random effects. Add a term such as (1 | site) to its formula."
        )
    require_overlap(fitted, "`plot.random_effects`")
    summary = RandomSummary(fitted)
    group = next(iter(summary.sd)) if group is None else group
    require_one_of("group", group, list(summary.sd))
    column = str(summary.sd[group].index[0]) if column is None else column
    require_one_of("column", column, list(summary.sd[group].index))
    effects = summary.effects[group][column]
    component = next(one for one in fitted.predictor.random.components if one.name == group)
    assert component.known is not None
    margins = component.effect_margins(component.known, level)
    margins = margins[:, component.slopes.names.index(column)]
    order, count = np.argsort(effects.to_numpy(), kind="stable"), len(effects)
    ranks = np.linspace(0, count - 1, min(count, MOST_DRAWN_GROUPS)).round().astype(int)
    centres, reach = effects.to_numpy()[order[ranks]], margins[order[ranks]]

    is_few, places = count <= MOST_NAMED_GROUPS, ranks + 1
    is_named = is_few and identify
    ax = axes(ax, height=1.3 + 0.15 * count if is_few else 0)
    ax.axvline(0, color=GREY, linewidth=1)
    style = {"linewidth": 1.4} if is_few else {"linewidth": 0.7, "alpha": 0.4}
    ax.hlines(places, centres - reach, centres + reach, color=colour(0)).set(**style)
    ax.plot(centres, places, "o", color=colour(0), markersize=4.5 if is_few else 1.8)
    if is_named:
        stripe(ax, places.tolist())
        ax.set_yticks(places, [literal(one, 20) for one in effects.index[order]], fontsize="small")
        ax.set_ylim(0.5, count + 0.5)
    else:
        ax.yaxis.set_major_formatter("{x:,.0f}")
        ax.locator_params(axis="y", integer=True)
    title = f"Effects of {literal(group, 20).lstrip()}, {100 * level:g}% intervals"
    if len(ranks) < count:
        title += f"\n{len(ranks)} of {plural(count, 'group')}, evenly spaced"
    elif not summary.sd[group][column]:
        title += "\nThe variance is estimated as zero"
    what = "Log-odds" if column == "Intercept" else f"Slope of {literal(column, 20).lstrip()}"
    return caption(ax, title, f"{what}, against a typical group", "" if is_named else "Rank")


def groups_section(fitted: Fitted, identify: bool) -> dict[str, Any] | None:
    """The report's section, if the model has random effects."""
    if fitted.predictor.random is None:
        return None
    require_overlap(fitted, "This")
    components = fitted.predictor.random.components
    drawn = [
        (one, column)
        for one in components
        for column, sd in zip(one.slopes.names, one.sd, strict=True)
        if sd and one.known
    ]
    draw = partial(draw_caterpillar, identify=identify)
    pictures = {
        (one.name, column): picture(draw, fitted, one.name, column, 0.95)
        for one, column in drawn[:MOST_PICTURES]
    }
    return {"components": components, "icc": RandomSummary(fitted).icc, "pictures": pictures}


def cost_of_a_pass(fitted: Fitted) -> int:
    """How many ordinary passes over the rows one pass of this model is worth."""
    return PASSES_WITH_GROUPS if fitted.predictor.random else 1
