"""What a model calls its variables and its event."""

from logitkit.results.fitted import Fitted


def variables_of(fitted: Fitted) -> list[str]:
    predictor = fitted.predictor
    encoder = predictor.encoder
    return predictor.names[predictor.intercept :] if encoder is None else encoder.variables


def is_categorical(fitted: Fitted, variable: str) -> bool:
    encoder = fitted.predictor.encoder
    return encoder is not None and variable in encoder.levels


def describe_event(fitted: Fitted) -> str:
    """What a two-class model gives the odds of."""
    outcome = fitted.predictor.outcome
    if "trials" in fitted.facts.columns:
        return outcome.name if outcome.special else f"not {outcome.name}"
    return f"{outcome.name} = {outcome.classes[outcome.special or 0]}"
