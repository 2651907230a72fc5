"""`epilogue` and `activate`: turns a Python function into an Expression, by calling it."""

import functools
import inspect
import itertools
import numbers
import types
import uuid
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from portable_gemm.description.expression import OPERATIONS, Expression, is_name, parse_expression
from portable_gemm.description.typing_rules import parse_activation
from portable_gemm.errors import ArgumentError, ArgumentTypeError, Error

MAX_POWER = 16
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_KEEP_FLAGS = ("multiply", "maximum", "minimum", "abs")
_UFUNCS = {x.in_numpy: name for name, x in OPERATIONS.items() if isinstance(x.in_numpy, np.ufunc)}
_ALLOWED = (
    "+, -, *, /, whole powers, comparisons, pg.activate, and NumPy's where, maximum, minimum, "
    "clip, abs, exp, log, tanh, sqrt and rint"
)


class Epilogue:
    """A function that a kernel applies to each element. Called on arrays, it is the function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise ArgumentTypeError(f"an epilogue must be a function; got {function!r}")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._traced: dict[tuple[int | None, int], Expression] = {}
        self.key = uuid.uuid4().hex  # A compiled graph can hold this, and not the function.
        _by_key[self.key] = self

    def __call__(self, *arrays: Any, **named: Any) -> Any:
        return self._function(*arrays, **named)

    def __get__(self, instance: Any, owner: Any = None) -> "Epilogue":
        """As a method it is traced on every call, since it may read its object."""
        return self if instance is None else Epilogue(types.MethodType(self._function, instance))

    def expression(self, inputs: int | None = None, totals: int = 1) -> Expression:
        """With no count of inputs, it takes as many values as the function requires."""
        if (key := (inputs, totals)) not in self._traced:
            names = _argument_names(self._function, inputs, totals)
            self._traced[key] = _trace(self._function, names)._replace(totals=totals)
        return self._traced[key]


_by_key: "weakref.WeakValueDictionary[str, Epilogue]" = weakref.WeakValueDictionary()
epilogue_with_key = _by_key.__getitem__


def epilogue(function: Callable[..., Any]) -> Epilogue:
    """Marks a function as one for `epilogue=`. docs/epilogues.md says what it may do."""
    return function if isinstance(function, Epilogue) else Epilogue(function)


def activate(x: Any, activation: str) -> Any:
    """One of `gemm`'s activations, within an epilogue or on a NumPy array."""
    name = parse_activation("activation", activation)
    if name is None:
        return x
    return x.trace.step(name, x) if isinstance(x, Value) else OPERATIONS[name].in_numpy(x)


def _argument_names(function: Callable[..., Any], inputs: int | None, totals: int) -> list[str]:
    try:
        signature = inspect.signature(function)
    except ValueError:  # As for one of NumPy's own.
        return [f"x{i}" for i in range((inputs or 0) + totals)]
    positional = [x for x in signature.parameters.values() if x.kind <= x.POSITIONAL_OR_KEYWORD]
    required = sum(x.default is x.empty for x in positional)
    count = max(totals, required) if inputs is None else inputs + totals
    try:
        signature.bind(*range(count))
    except TypeError as error:
        first = "the total" if totals == 1 else "a pair's two totals"
        raise ArgumentTypeError(
            f"the epilogue takes {signature}, and gets {first} and {count - totals} inputs: {error}"
        ) from None
    names = [x.name for x in positional[:count]]
    is_usable = len(names) == count and all(map(is_name, names))
    return names if is_usable else [f"x{i}" for i in range(count)]


def _trace(function: Callable[..., Any], names: list[str]) -> Expression:
    trace = _Trace(names)
    try:
        returned = function(*(Value(trace, name) for name in names))
    except Error:
        raise
    except TypeError as error:  # Python's, or another library's, on meeting a Value.
        raise ArgumentTypeError(f"the epilogue cannot be traced: {error}") from error
    if isinstance(returned, tuple) and len(returned) < 2:
        raise ArgumentError("an epilogue must return one value, or a tuple of several")
    results = returned if isinstance(returned, tuple) else (returned,)
    operands = [trace.operand("return", result) for result in results]
    data = {"arguments": names, "steps": trace.steps, "results": operands}
    return parse_expression("the epilogue", data)


def _refuse(operation: str) -> NoReturn:
    raise ArgumentError(f"an epilogue cannot use {operation}; it may use {_ALLOWED}")


class _Trace:
    def __init__(self, arguments: list[str]) -> None:
        self.steps: list[tuple[str, ...]] = []
        self._names = (f"t{i}" for i in itertools.count() if f"t{i}" not in arguments)

    def step(self, operation: str, *operands: Any) -> "Value":
        on_flags = all(map(_is_flag, operands[operation == "where" :]))
        if on_flags and operation == "add":  # In NumPy, True + True is True.
            operation = "maximum"
        words = [self.operand(operation, operand) for operand in operands]
        self.steps.append((name := next(self._names), operation, *words))
        keeps_flags = on_flags and operation in (*_KEEP_FLAGS, "where")
        return Value(self, name, is_flag=keeps_flags or operation in _COMPARISONS)

    def operand(self, operation: str, value: Any) -> str:
        if isinstance(value, Value) and value.trace is self:
            return value.name
        if isinstance(value, (np.generic, np.ndarray)) and not value.ndim:
            value = value.item()
        if not isinstance(value, numbers.Real):
            raise ArgumentTypeError(
                f"{operation} in an epilogue got a {type(value).__name__}; it takes the function's "
                "own values and real numbers. Pass arrays in `inputs`."
            )
        try:
            return str(float(value))
        except OverflowError:
            raise ArgumentError(f"{operation} in an epilogue got too large a number") from None


def _is_flag(value: Any) -> bool:
    return value.is_flag if isinstance(value, Value) else isinstance(value, (bool, np.bool_))


def _operator(operation: str) -> Callable[..., "Value"]:
    return lambda *operands: operands[0].trace.step(operation, *operands)


def _both_ways(operation: str) -> tuple[Callable[..., "Value"], Callable[..., "Value"]]:
    return _operator(operation), lambda right, left: right.trace.step(operation, left, right)


def _logical(symbol: str, operation: str, *constants: bool) -> Callable[..., "Value"]:
    def apply(*operands: Any) -> "Value":
        if not all(map(_is_flag, operands)):
            _refuse(f"{symbol} on anything but comparisons")
        return _operator(operation)(*operands, *constants)

    return apply


def _in_place(operator: Callable[..., "Value"]) -> Callable[..., "Value"]:
    """As on an array, every name for the value sees the change."""

    def apply(value: "Value", other: Any) -> "Value":
        changed = operator(value, other)
        value.name, value.is_flag = changed.name, changed.is_flag
        return value

    return apply


def _refused(operation: str) -> Callable[..., NoReturn]:
    return lambda *_, **__: _refuse(operation)


class Value:
    """Stands for one element while a function is traced."""

    def __init__(self, trace: _Trace, name: str, is_flag: bool = False) -> None:
        self.trace, self.name, self.is_flag = trace, name, is_flag

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __neg__, __abs__ = _operator("negative"), _operator("abs")
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_operator, _COMPARISONS)  # type: ignore[assignment]
    __and__ = __rand__ = _logical("&", "minimum")
    __or__ = __ror__ = _logical("|", "maximum")
    __xor__ = __rxor__ = _logical("^", "not_equal")
    __invert__ = _logical("~", "equal", False)
    __bool__ = _refused("`if`, `and`, `or`, `max` or `min` on a value")
    __float__ = __int__ = __index__ = _refused("a value as a Python number, as `math` does")
    __mod__ = __rmod__ = _refused("%")
    __floordiv__ = __rfloordiv__ = _refused("//")
    __matmul__ = __rmatmul__ = _refused("@")
    __rpow__ = _refused("a value as an exponent")
    __getitem__ = __iter__ = __len__ = _refused("indexing, since it sees one element at a time")
    __array__ = _refused("a value as an array")

    def __pos__(self) -> "Value":
        return Value(self.trace, self.name, self.is_flag)

    def __pow__(self, power: Any) -> Any:
        is_number = isinstance(power, numbers.Real)
        if is_number and power == 0.5:
            return self.trace.step("sqrt", self)
        if not (is_number and 0 < abs(power) <= MAX_POWER and power == int(power)):
            _refuse(f"** with anything but 0.5 or a whole number from 1 to {MAX_POWER} in size")
        number = Value(self.trace, self.name)  # The power of a comparison is no comparison.
        product = functools.reduce(_operator("multiply"), [number] * abs(int(power)))
        return product if power > 0 else 1 / product

    __iadd__, __isub__, __imul__ = map(_in_place, (__add__, __sub__, __mul__))
    __itruediv__, __ipow__ = map(_in_place, (__truediv__, __pow__))
    __iand__, __ior__, __ixor__ = map(_in_place, (__and__, __or__, __xor__))

    def clip(self, min: Any = None, max: Any = None) -> "Value":
        raised = +self if min is None else self.trace.step("maximum", self, min)
        return raised if max is None else self.trace.step("minimum", raised, max)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        _refuse(f".{name}")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **named: Any) -> Any:
        if ufunc not in _UFUNCS or method != "__call__" or named:
            extra = f".{method}" * (method != "__call__") + "".join(f" with {x}=" for x in named)
            _refuse(f"numpy.{ufunc.__name__}{extra}")
        return self.trace.step(_UFUNCS[ufunc], *operands)

    def __array_function__(self, function: Any, _: Any, given: Any, named: Any) -> Any:
        if function is np.where and len(given) == 3:
            return self.trace.step("where", *given)
        bounds = {name.removeprefix("a_"): value for name, value in named.items()}
        if function is np.clip and given and len(given) <= 3 and bounds.keys() <= {"min", "max"}:
            x = given[0] if isinstance(given[0], Value) else self.trace.step("add", given[0], 0)
            return x.clip(*given[1:], **bounds)
        _refuse(f"numpy.{function.__name__}" + " in this way" * (function in (np.where, np.clip)))
