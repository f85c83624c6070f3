"""The methods of `Model` for plots and the report."""

import os
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from logitkit.fitted.fitted import Fitted

if TYPE_CHECKING:
    from logitkit.display.plots import Plots


class DisplayMethods:
    _fitted: Fitted

    @property
    def plot(self) -> "Plots":
        """The model's plots, such as ``model.plot.odds_ratios()`` and ``model.plot.roc(test)``."""
        from logitkit.display.boundary import model_scene
        from logitkit.display.plots import Plots

        return Plots(self, partial(model_scene, self._fitted), self._fitted)

    def report(
        self,
        path: str | os.PathLike[str],
        data: Any = None,
        y: Any = None,
        *,
        unseen: str = "error",
    ) -> None:
        """Write one self-contained HTML page about the model, for a reader who is no programmer.

        Performance is measured on `data` and `y` (with `unseen`), given as to `evaluate`, or else
        on the training rows. Whatever is not defined for this model is left out, with the
        reason.
        """
        from logitkit.display.report import write_report

        write_report(self._fitted, cast(Any, self).evaluate, path, data, y, unseen)
