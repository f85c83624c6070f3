"""The functions of the formula language, built from steps so that they behave as NumPy's do.

Where NumPy gives NaN or an infinity, a database would stop the whole query with an error. Here no
step is ever given an argument outside its domain. One difference from NumPy remains: -0 is taken
for 0, so ``1 / -x`` is +inf at 0, where NumPy gives -inf.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import exp, inf, log, nan

from logitkit.export.graph import Node, Value, apply, choose, equal, is_nan, largest, total

# Just inside the range of doubles, so that rounding cannot carry a result beyond it.
LARGEST = 1.79769313486231e308
SMALLEST = 5e-324  # the least double above zero
_LOG_LARGEST = 709.78  # the exponential of anything much higher overflows
_LOG_SMALLEST = -745.0  # the exponential of anything much lower underflows
# Below this x, two terms of the Taylor series are more accurate than computing log(1 + x).
_SERIES_BELOW = 1e-5
_EXACT_QUOTIENT = 2.0**51  # beyond this, a rounded quotient may be out by more than 1
NO_OVERFLOW = 1e290  # a smaller number can be added to any double, or split by `_veltkamp_split`
_HUGE = 1e9  # from here, x * x + 1 rounds to x * x

_floor = partial(apply, "floor")


class Arithmetic:
    """Builds the steps of one model. `required` collects what must be finite to score a row.

    These are the `Symbols` in which a family writes its probabilities. `overflow_raises` is for an
    engine on which overflow and underflow are errors.
    """

    choose, equal, largest = staticmethod(choose), staticmethod(equal), staticmethod(largest)

    def __init__(self, overflow_raises: bool) -> None:
        self._overflow_raises = overflow_raises
        self.required: dict[Value, None] = {}
        self.functions = self._list_functions()

    def require(self, value: Value) -> Value:
        self.required[value] = None
        return value

    def saturate(self, x: Value, low: Value, high: Value, beyond: Value | None = None) -> Value:
        """Where overflow raises, treat `x` as 0 below `low` in size.

        Above `high` it is treated as `beyond`, which by default is the infinity of its sign.
        """
        if not self._overflow_raises:
            return x
        return choose(abs(x) < low, 0.0, abs(x) > high, x * inf if beyond is None else beyond, x)

    def plus(self, a: Value, b: Value) -> Value:
        if self._overflow_raises and all(
            isinstance(x, Node) or abs(x) > NO_OVERFLOW for x in (a, b)
        ):
            high, low = LARGEST - choose(b < 0.0, 0.0, b), -LARGEST - choose(b < 0.0, b, 0.0)
            a = choose(a > high, a + inf, a < low, a - inf, a)
        return a + b

    def times(self, a: Value, b: Value) -> Value:
        a, b = (a, b) if isinstance(a, Node) else (b, a)
        low = SMALLEST / choose(equal(b, 0.0), 1.0, abs(b) < 1.0, abs(b), 1.0)
        return self.saturate(a, low, LARGEST / choose(abs(b) < 1.0, 1.0, abs(b))) * b

    def divide(self, a: Value, b: Value) -> Value:
        if b == 1:
            return a
        is_zero, is_small = equal(b, 0.0), abs(b) < 1.0
        low, high = SMALLEST * choose(is_small, 1.0, abs(b)), choose(is_small, abs(b), 1.0)
        quotient = apply("/", self.saturate(a, low, LARGEST * high), choose(is_zero, 1.0, b))
        return choose(is_zero, a * inf, quotient)

    def exp(self, x: Value, lowest: float = -_LOG_LARGEST) -> Value:
        """Where underflow raises, give 0 below `lowest`. The default leaves room for a division."""
        if self._overflow_raises:
            x = choose(x < lowest, -inf, x > _LOG_LARGEST, x * inf, x)
        return apply("exp", x)

    def log(self, x: Value) -> Value:
        return choose(equal(x, 0.0), -inf, apply("log", choose(x <= 0.0, nan, x)))

    def softmax(self, linear_predictors: Sequence[Value]) -> list[Value]:
        top = largest(linear_predictors)
        powers = [self.exp(one - top) for one in linear_predictors]
        # If a linear predictor is NULL, GREATEST skips it, but this sum is NULL too. So the
        # division is never by zero.
        whole = total(powers)
        return [apply("/", power, whole) for power in powers]

    def _unless_nan(self, arguments: tuple[Value, ...], *cases: Value) -> Value:
        """Choose among `cases`, unless one of the arguments is NaN."""
        unchecked = [value for value in arguments if value not in self.required]
        return choose(*(part for value in unchecked for part in (is_nan(value), nan)), *cases)

    def _test(self, operation: str, if_true: float, a: Value, b: Value) -> Value:
        return self._unless_nan((a, b), apply(operation, a, b), if_true, 1.0 - if_true)

    def _sign(self, x: Value) -> Value:
        return self._unless_nan((x,), x < 0.0, -1.0, x > 0.0, 1.0, 0.0)

    def _clip(self, x: Value, low: Value, high: Value) -> Value:
        return self.functions["minimum"](self.functions["maximum"](x, low), high)

    def _power(self, base: Value, exponent: Value) -> Value:
        if exponent == 2:
            return self.times(base, base)
        whole = equal(exponent, _floor(exponent))
        base = choose(whole, base, base < 0.0, nan, base)
        if not isinstance(exponent, Node) and exponent > 0:
            if exponent > 1:
                low, high = exp(_LOG_SMALLEST / exponent), exp(_LOG_LARGEST / exponent)
                base = self.saturate(base, low, high)
            return apply("power", base, exponent)
        logarithm = self.times(exponent, self.log(abs(base)))
        in_range = abs(logarithm) < _LOG_LARGEST
        power = apply("power", choose(in_range, base, 1.0), exponent)
        is_even = equal(_floor(self.times(exponent, 0.5)) * 2.0, exponent)
        extreme = choose(is_even, 1.0, base < 0.0, -1.0, 1.0) * self.exp(logarithm, _LOG_SMALLEST)
        return choose(equal(exponent, 0.0), 1.0, equal(base, 1.0), 1.0, in_range, power, extreme)

    def _log_to_base(self, base: float, x: Value) -> Value:
        # The result is made exact at whole powers, or floor(log10(1000)) could come out as 2.
        rough = self.log(x) / log(base)
        whole = _floor(rough + 0.5)
        return choose(equal(self._power(base, whole), x), whole, rough)

    def _cbrt(self, x: Value) -> Value:
        rough = self._sign(x) * self._power(abs(x), 1 / 3)
        whole = _floor(rough + 0.5)
        return choose(equal(self._power(whole, 3.0), x), whole, rough)

    def _near_zero(self, x: Value, quadratic: float, otherwise: Value) -> Value:
        is_near = abs(x) < _SERIES_BELOW
        series = x * (self.times(choose(is_near, x, 0.0), quadratic) + 1.0)
        return choose(is_near, series, otherwise)

    def _log1p(self, x: Value) -> Value:
        return self._near_zero(x, -0.5, self.log(x + 1.0))

    def _expm1(self, x: Value) -> Value:
        return self._near_zero(x, 0.5, self.exp(x) - 1.0)

    def _tanh(self, x: Value) -> Value:
        shortfall = self._expm1(self.times(-2.0, abs(x)))
        return self._sign(x) * -shortfall / (shortfall + 2.0)

    def _arcsinh(self, x: Value) -> Value:
        size, square = abs(x), self.times(x, x)
        near = self._log1p(size + self.divide(square, _sqrt(square + 1.0) + 1.0))
        return self._sign(x) * choose(size < _HUGE, near, self.log(size) + log(2))

    def _arccosh(self, x: Value) -> Value:
        near = self.log(x + _sqrt(self.times(x - 1.0, x + 1.0)))
        return choose(x < 1.0, nan, x < _HUGE, near, self.log(x) + log(2))

    def _divmod(self, a: Value, b: Value) -> tuple[Value, Value]:
        """Divide exactly, or give NaN. A rounded quotient would make ``1 // 0.1`` 10, not 9."""
        rounded = _floor(self.divide(a, b))
        quotient = choose(abs(rounded) < _EXACT_QUOTIENT, rounded, nan)
        divisor = choose(abs(a) > NO_OVERFLOW, nan, abs(b) < NO_OVERFLOW, b, nan)
        product = quotient * divisor
        # Dekker's method gives the rounding error of the product.
        (p, q), (r, s) = _veltkamp_split(quotient), _veltkamp_split(divisor)
        rest = a - product - (p * r - product + p * s + q * r + q * s)
        overshoot = self._test("<", 1.0, rest * self._sign(b), 0.0)
        return choose(equal(b, 0.0), rounded, quotient - overshoot), rest + overshoot * b

    def _list_functions(self) -> dict[str, Callable[..., Value]]:
        test, defined = self._test, self._unless_nan
        return {
            "+": self.plus,
            "-": lambda a, b: self.plus(a, -b),
            "*": self.times,
            "/": self.divide,
            "//": lambda a, b: self._divmod(a, b)[0],
            "%": lambda a, b: self._divmod(a, b)[1],
            "negative": lambda x: -x,
            "<": partial(test, "<", 1.0),
            "<=": partial(test, "<=", 1.0),
            ">": partial(test, "<=", 0.0),
            ">=": partial(test, "<", 0.0),
            "==": partial(test, "=", 1.0),
            "!=": partial(test, "=", 0.0),
            "not": partial(test, "=", 1.0, 0.0),
            "and": lambda a, b: defined((a, b), equal(a, 0.0), 0.0, equal(b, 0.0), 0.0, 1.0),
            "or": lambda a, b: defined((a, b), abs(a) > 0.0, 1.0, abs(b) > 0.0, 1.0, 0.0),
            "where": lambda test, a, b: defined((test,), equal(test, 0.0), b, a),
            "minimum": lambda a, b: defined((a, b), a < b, a, b),
            "maximum": lambda a, b: defined((a, b), a < b, b, a),
            "clip": self._clip,
            "abs": abs,
            "sign": self._sign,
            "floor": _floor,
            "ceil": lambda x: -_floor(-x),
            "trunc": lambda x: self._sign(x) * _floor(abs(x)),
            "round": _round_half_to_even,
            "square": lambda x: self.times(x, x),
            "sqrt": _sqrt,
            "cbrt": self._cbrt,
            "power": self._power,
            "exp": partial(self.exp, lowest=_LOG_SMALLEST),
            "exp2": partial(self._power, 2.0),
            "expm1": self._expm1,
            "log": self.log,
            "log2": partial(self._log_to_base, 2.0),
            "log10": partial(self._log_to_base, 10.0),
            "log1p": self._log1p,
            "sin": partial(_of_angle, "sin"),
            "cos": partial(_of_angle, "cos"),
            "tan": lambda x: self.divide(_of_angle("sin", x), _of_angle("cos", x)),
            "arcsin": lambda x: apply("arcsin", choose(abs(x) <= 1.0, x, nan)),
            "arccos": lambda x: apply("arccos", choose(abs(x) <= 1.0, x, nan)),
            "arctan": partial(apply, "arctan"),
            "sinh": lambda x: self.times(self._expm1(x) - self._expm1(-x), 0.5),
            "cosh": lambda x: (self.exp(x) + self.exp(-x)) / 2.0,
            "tanh": self._tanh,
            "arcsinh": self._arcsinh,
            "arccosh": self._arccosh,
            "arctanh": lambda x: self.times(self._log1p(x) - self._log1p(-x), 0.5),
        }


def _sqrt(x: Value) -> Value:
    return apply("sqrt", choose(x < 0.0, nan, x))


def _of_angle(function: str, x: Value) -> Value:
    return apply(function, choose(abs(x) < inf, x, nan))


def _round_half_to_even(x: Value) -> Value:
    nearest = _floor(x + 0.5)
    return choose(
        abs(x) >= 2.0**52, x, equal(nearest - x, 0.5), _floor(nearest / 2.0) * 2.0, nearest
    )


def _veltkamp_split(x: Value) -> tuple[Value, Value]:
    """Split `x` into two numbers of 26 bits each, whose products are exact."""
    shifted = x * (2.0**27 + 1)
    high = shifted - (shifted - x)
    return high, x - high
