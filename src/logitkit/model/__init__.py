"""The fitted model as users see it: a thin front, whose methods hand the work to other layers."""

from logitkit.model.model import Model, load

__all__ = ["Model", "load"]
