"""A model's graph as JSON, which the script of the calculator page evaluates step by step."""

import math
from typing import Any

from logitkit.errors import UnavailableError
from logitkit.export.encoder_steps import level_key
from logitkit.export.graph import Capabilities, Node, Value, is_text, sorted_steps
from logitkit.export.translate import translate
from logitkit.fitted.domains import Domain, domains
from logitkit.fitted.fitted import Fitted
from logitkit.inference.terms import model_terms
from logitkit.text import penalty_option

# Nobody would fill in a form with more fields than this.
MOST_FIELDS = 200

_TARGET = Capabilities("The calculator", casts=False)


def browser_program(fitted: Fitted, offset: str | None) -> tuple[dict[str, Domain], dict[str, Any]]:
    """Return the variables that the page must ask for, and the program that scores them.

    Each of the program's `steps` is an operation, the places of its arguments among the earlier
    steps, and a detail. `results` has the place of each class's probability. `inputs` follows
    the variables, and gives the value that stands for each level, for any other, and for a gap.
    """
    predictor = fitted.predictor
    terms = (term for term in model_terms(fitted) if predictor.is_needed[term.positions].any())
    if (count := len({name for term in terms for name in term.variables})) > MOST_FIELDS:
        raise UnavailableError(
            f"A calculator can ask for {MOST_FIELDS} values, and this model needs {count:,}. Fit "
            f"fewer variables, as with {penalty_option('Lasso')}, or export it to SQL or ONNX."
        )
    program = translate(predictor, _TARGET, "missing", offset)
    graph = sorted_steps(program.results)
    used = {step.detail for step in graph if step.operation == "input"}
    inputs = [given for given in program.inputs if given.detail in used]
    variables = domains(fitted, [given.detail for given in inputs])
    fields = {name: place for place, name in enumerate(variables)}

    steps: list[tuple[str, list[int], Any]] = []
    places: dict[Value, int] = {}

    def place_of(value: Value) -> int:
        if value not in places:
            if isinstance(value, Node):
                arguments = [place_of(argument) for argument in value.arguments]
                steps.append((value.operation, arguments, _detail(value, fields)))
            else:
                steps.append(("constant", [], _number(value)))
            places[value] = len(steps) - 1
        return places[value]

    for step in graph:
        place_of(step)
    return variables, {
        "inputs": [_input(given, variables[given.detail]) for given in inputs],
        "results": [place_of(result) for result in program.results],
        "steps": steps,
    }


def _number(value: float) -> float | str:
    """JSON has no NaN or infinity, so those are written as JavaScript's `Number` reads them."""
    if math.isfinite(value):
        return float(value)
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def _detail(step: Node, fields: dict[str, int]) -> Any:
    match step.operation:
        case "input":
            return fields[step.detail]
        case "weighted":
            return step.detail.tolist()
        case "lookup":
            return {
                "entries": [(key, _number(value)) for key, value in step.detail.values.items()],
                "otherwise": _number(step.detail.default),
                "ifMissing": _number(step.detail.if_missing),
            }
    return None


def _input(given: Node, domain: Domain) -> dict[str, Any]:
    if is_text(given):
        texts = [str(level) for level in domain.levels]
        # Text that is longer than every level cannot be one of them.
        other = "?" * (max(map(len, texts), default=0) + 1)
        return {"isText": True, "levels": texts, "other": other}
    numbers = [level_key(level, given.reading or "number") for level in domain.levels]
    largest = max((abs(number) for number in numbers if number is not None), default=0.0)
    return {"isText": False, "levels": numbers, "other": 2 * largest + math.pi}
