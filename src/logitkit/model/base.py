"""The state that all the methods of `Model` share."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Self

from logitkit.fitted.fitted import Fitted
from logitkit.lazy import pd
from logitkit.model.group_labels import Permission


class ModelBase(ABC):
    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted
        self._permission = Permission.NOWHERE  # to write the labels of random effects' groups

    def _with(self, fitted: Fitted | None = None, **changes: Any) -> Self:
        """A copy, of `fitted` if that is given, with `changes` to the fields of its `Fitted`."""
        fitted, other = fitted or self._fitted, object.__new__(type(self))
        other._fitted = replace(fitted, **changes, cache=dict(fitted.cache))
        other._permission = self._permission
        return other

    def _result(self, table: "pd.DataFrame", title: str = "", **layout: Any) -> "pd.DataFrame":
        """Make a `table` print and save for a reader. See `Layout` for the keywords."""
        from logitkit.display.frames import ResultFrame

        return ResultFrame.of(table, self._fitted, title=title, **layout)

    @abstractmethod
    def _prepare_to_save(self) -> None:
        """Compute what a copy without the training rows must still show."""
