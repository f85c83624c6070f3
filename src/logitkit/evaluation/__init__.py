"""How good a model's predictions are."""
