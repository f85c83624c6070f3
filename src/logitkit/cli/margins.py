"""The margins and effects that the flags of `fit` ask for."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from logitkit.cli.flags import Given
from logitkit.cli.paper import check_picture, save_picture
from logitkit.display.formatting import split_outside
from logitkit.errors import DataError

if TYPE_CHECKING:
    from logitkit.model import Model


class MarginOutputs:
    """The flags are checked before the fit, so as to fail early."""

    def __init__(self, given: Given) -> None:
        from logitkit.display.writers.files import table_format

        self._given, self._by = given, given.get("within")
        if given and not given.keys() & {"margins", "effects", "within"}:
            name = next(iter(given)).replace("_", "-")
            raise DataError(f"--{name} needs --margins, --effects or --within.")
        if "effects" in given and "balanced" in given:
            raise DataError("--balanced is implemented for --margins alone, without --effects.")
        if table := given.get("margins_table"):
            table_format(table)
        if plot := given.get("margins_plot"):
            check_picture(plot)
        self._at = dict(map(_values, given.get("margins", ())))

    @property
    def paths(self) -> list[Path | None]:
        return [self._given.get(name) for name in ("margins_table", "margins_plot")]

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that define groups, which the formula need not have."""
        if not self._by:
            return ()
        from logitkit.inference.subgroup_levels import subgroup_factors

        return tuple(factor.variables[0] for factor in subgroup_factors(self._by))

    def tables(self, model: "Model", data: Any, labels: Any) -> dict[str, Any]:
        """Compute the tables, and write their files."""
        if not (given := self._given):
            return {}
        where = {"at": self._at, "by": self._by, "data": data}
        if "effects" in given:
            name, found = "effects", model.marginal_effects(variables=given["effects"], **where)
        else:
            over = "balanced" if given.get("balanced") else "rows"
            name, found = "margins", model.margins(over=over, **where)
        found = found.with_format(labels=labels)
        tables: dict[str, Any] = {name: found}
        if "pairwise" in given:
            tables["pairwise"] = found.pairwise(given["pairwise"])
        if path := given.get("margins_table"):
            tables.get("pairwise", found).save(path)
        if path := given.get("margins_plot"):
            save_picture(found.plot, path)
        return tables


def _values(text: str) -> tuple[str, list[str] | None]:
    name, *rest = split_outside(text, "=")
    # A comma within brackets or quotes, as in the level (0,19], separates nothing.
    values = [value.strip().strip("'\"") for value in split_outside("=".join(rest), ",")]
    return name.strip(), values if rest else None
