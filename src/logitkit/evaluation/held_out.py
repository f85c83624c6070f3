"""Cross-validate a model that is no classifier, by the measures of its `Units`."""

from collections import Counter
from dataclasses import replace
from typing import Any

import pandas as pd

from logitkit.errors import (
    ConvergenceWarning,
    DataError,
    SeparationWarning,
    UnavailableError,
)
from logitkit.evaluation.agreement import Units
from logitkit.evaluation.resampling import make_folds
from logitkit.evaluation.rows import own_predictions
from logitkit.evaluation.validation import (
    AS_FITTED,
    FOLDS,
    Details,
    Validation,
    check_resampling,
    repeated_folds,
    rows_to_resample,
)
from logitkit.fitted.assemble import fit_data
from logitkit.fitted.fitted import Fitted
from logitkit.inference.fingerprint import fingerprint
from logitkit.inference.sampling.plan import for_resampling, sampling_of
from logitkit.problem.data import Data
from logitkit.problem.observations import Observations
from logitkit.progress import progress_line
from logitkit.threads import parallel


def validate(
    fitted: Fitted,
    method: str | None,
    resamples: int | None,
    groups: Any,
    seed: int,
    progress: bool,
) -> Validation:
    """See `Model.validate`."""
    family = fitted.family
    check_resampling(method, resamples, seed)
    if method == "bootstrap" or fitted.imputations:
        raise UnavailableError(
            f"A {family.name} model is validated by cross-validation of one table. The bootstrap "
            "and multiple imputation are not implemented for it."
        )
    rows = for_resampling(fitted, rows_to_resample(fitted, groups), "`validate`")
    if method:
        folds, repeats = resamples or FOLDS, 1
    else:
        units = round(sampling_of(rows).count_units(rows.counts()))
        folds, repeats = repeated_folds(resamples, units, bool(fitted.relearn))
    options = replace(fitted.require_options("`validate`"), progress=False, is_refit=True)
    held_out, warned, failed = [], Counter[type[Warning]](), Counter[str]()
    pairs = (
        pair
        for repeat in range(repeats)
        for pair in make_folds(rows, family, folds, None, seed + repeat)[1]
    )
    with parallel(options.threads), progress_line(progress, "Validating") as report:
        for count, (train, test) in enumerate(pairs, 1):
            if report:
                report(f"{count:,} of {folds * repeats:,}")
            try:
                relearn = fitted.relearn
                refit = relearn(train, options) if relearn else fit_data(Data.of(train, options))
                held_out.append(_units(refit, test))
            except DataError as error:
                failed[error.args[0]] += 1
            else:
                warned.update({kind for kind, _ in refit.notices})
    if not held_out:
        raise DataError(f"No resample could be fitted. {failed.most_common(1)[0][0]}")
    apparent = pd.Series(_units(fitted, rows).values())
    validated = pd.Series(Units.pooled(held_out).values())
    scores = {"apparent": apparent, "optimism": apparent - validated, "validated": validated}
    return Validation(
        "cv",
        pd.DataFrame(scores),
        folds * repeats,
        separated=warned[SeparationWarning],
        unconverged=warned[ConvergenceWarning],
        failed=dict(failed),
        undefined={},
        calibration=pd.DataFrame(),
        threshold=None,
        notes=("Whole strata were held out.",) if family.is_stratified else (),
        _details=Details(None, (), fingerprint(fitted), repeats=repeats),
    )


def _units(fitted: Fitted, rows: Observations) -> Units:
    return Units.of(fitted.predictor, own_predictions(fitted.predictor, rows, AS_FITTED))
