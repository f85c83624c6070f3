from logitkit.inference.reference_grid import ReferenceGrid as Crossing

__all__ = ["Crossing"]
