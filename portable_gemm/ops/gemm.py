"""`gemm` and `plan`."""

from collections.abc import Sequence
from typing import Any

from portable_gemm.arrays.inputs import view_of
from portable_gemm.arrays.kinds import is_traced, kind_of
from portable_gemm.arrays.quantised import Quantized
from portable_gemm.description.kernel import Kernel, expression_of
from portable_gemm.errors import ArgumentError, ArgumentTypeError
from portable_gemm.ops.call import SCALAR_NAMES
from portable_gemm.ops.calls import inspect, known_call
from portable_gemm.ops.coded import taken_apart
from portable_gemm.ops.extras import SEQUENCES, for_each_result, with_extras
from portable_gemm.ops.product import NAMES, dispatch, find_call, made_plain
from portable_gemm.ops.routing import as_operator, routed, traceable
from portable_gemm.planning.extras import extra_slots, result_slots
from portable_gemm.planning.options import Keywords, parse_options, parse_scalar
from portable_gemm.runtime.selection import Choice, current_choice

MAX_PLAN_FORMS = 64
_AS_PLANNED: Any = object()
_NO_INPUTS = ()
_new_tuple = tuple.__new__


@traceable
def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: Any = 1,
    beta: Any = 1,
    bias: Any = None,
    activation: str | None = None,
    out: Any = None,
    out_dtype: Any = None,
    precision: str | None = None,
    split_k: int | None = None,
    kernel: Kernel | None = None,
    epilogue: Any = None,
    inputs: Sequence[Any] = _NO_INPUTS,
) -> Any:
    """`activation(alpha * a @ b + beta * c + bias)`, with numpy.matmul's shapes and broadcasting.

    Arrays are NumPy's, CuPy's, PyTorch's, or any with DLPack. The result is of `a`'s kind and on
    its device, or is `out`. docs/api.md describes each argument.
    """
    values: tuple[Any, ...] = a, b, c, bias, out, alpha, beta
    # The usual call spares three functions.
    keywords = _new_tuple(
        Keywords, (activation, out_dtype, precision, split_k, kernel, epilogue, ())
    )
    if not (epilogue is kernel is None and inputs is _NO_INPUTS and type(b) not in SEQUENCES):
        values, keywords = taken_apart(*with_epilogue(values, keywords, inputs))
    elif type(b) is Quantized or type(a) is Quantized:
        values, keywords = taken_apart(values, keywords)
    return routed(dispatch, as_operator("gemm"), current_choice(), values, keywords)


def plan(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: Any = 1,
    beta: Any = 1,
    bias: Any = None,
    activation: str | None = None,
    out: Any = None,
    out_dtype: Any = None,
    precision: str | None = None,
    split_k: int | None = None,
    kernel: Kernel | None = None,
    epilogue: Any = None,
    inputs: Sequence[Any] = _NO_INPUTS,
) -> "Plan":
    """Check and compile a call of `gemm` without running it. The result runs it on like arrays."""
    keywords = Keywords(activation, out_dtype, precision, split_k, kernel, epilogue)
    values = a, b, c, bias, out, alpha, beta
    return Plan(current_choice(), values, keywords, inputs)


def with_epilogue(
    values: tuple[Any, ...], keywords: Keywords, inputs: Any
) -> tuple[tuple[Any, ...], Keywords]:
    """The values with the extras among them, and the keywords with the epilogue traced."""
    kernel, epilogue = keywords.kernel, keywords.epilogue
    if epilogue is None and isinstance(kernel, Kernel) and (kernel.epilogue or kernel.pair):
        epilogue = expression_of(kernel)
    arrays, expression, activation = with_extras(values[:-2], inputs, epilogue, keywords.activation)
    if expression:
        types = for_each_result("out_dtype", keywords.out_dtype, expression)
        keywords = keywords._replace(activation=activation, out_dtype=types, epilogue=expression)
    return (*arrays, *values[-2:]), keywords


class Plan:
    """A call whose backend, target, shapes, types and options are fixed. It keeps no operand."""

    def __init__(
        self, choice: Choice, values: tuple[Any, ...], given: Keywords, inputs: Any
    ) -> None:
        values, keywords = with_epilogue(values, given, inputs)
        arrays, coded = taken_apart(values, keywords)
        plain = made_plain(arrays, coded)
        call, _ = find_call(choice, plain, coded)
        assert call.planned.kernel
        self.kernel: Kernel = call.planned.kernel
        for slot, name in (*enumerate(SCALAR_NAMES, -2), *call.numbers):
            if not kind_of(plain[slot]):
                parse_scalar(name, plain[slot], call.planned.compute)
        self._choice = choice._replace(backend=call.recipe.runtime.backend)
        types = call.result_types if keywords.epilogue else call.result_types[0]
        self._given, self._keywords = (x._replace(out_dtype=types) for x in (given, keywords))
        self._alpha, self._beta = values[-2:]
        self._descriptions = _descriptions(values, plain, keywords)
        self._calls: dict[tuple[Any, ...], Any] = {}

    def __call__(
        self,
        a: Any,
        b: Any,
        c: Any = None,
        *,
        alpha: Any = _AS_PLANNED,
        beta: Any = _AS_PLANNED,
        bias: Any = None,
        out: Any = None,
        inputs: Sequence[Any] = _NO_INPUTS,
        **fixed: Any,
    ) -> Any:
        """alpha and beta default to the plan's. Other keywords may only repeat the plan's."""
        if is_traced():  # A graph could not hold the plan's backend and target.
            from portable_gemm.ops.pytorch.dynamo import outside_the_graph

            named = {"alpha": alpha, "beta": beta, "bias": bias, "out": out, "inputs": inputs}
            return outside_the_graph(self, a, b, c, **named, **fixed)
        alpha = self._alpha if alpha is _AS_PLANNED else alpha
        beta = self._beta if beta is _AS_PLANNED else beta
        values: tuple[Any, ...] = a, b, c, bias, out, alpha, beta
        if fixed:
            self._check_keywords(fixed, values, inputs)
        if self._keywords.epilogue or inputs is not _NO_INPUTS:
            values, _ = with_epilogue(values, self._keywords, inputs)
        arrays, keywords = values, self._keywords
        if keywords.epilogue or type(b) is Quantized or type(a) is Quantized:
            arrays, keywords = taken_apart(values, keywords)
        pointers, forms = inspect(arrays)
        if call := self._calls.get((forms, keywords.encodings)):
            return call.run(pointers, arrays)
        self._check_arrays(values, made_plain(arrays, keywords))
        result = routed(dispatch, as_operator("gemm", False), self._choice, arrays, keywords)
        if len(self._calls) >= MAX_PLAN_FORMS:
            self._calls.clear()
        if call := known_call(self._choice, forms, keywords):
            self._calls[forms, keywords.encodings] = call
        return result

    def _check_keywords(self, given: dict[str, Any], values: tuple[Any, ...], inputs: Any) -> None:
        planned = parse_options(*self._keywords)
        for name, value in given.items():
            if name not in Keywords._fields:
                raise ArgumentTypeError(f"a plan takes no argument {name!r}")
            if value is None or (name == "kernel" and value == self.kernel):
                continue
            asked = self._given._replace(**{name: value})
            if parse_options(*with_epilogue(values, asked, inputs)[1]) != planned:
                raise ArgumentError(f"{name}={value!r} differs from the plan's; make another plan")

    def _check_arrays(self, values: tuple[Any, ...], plain: tuple[Any, ...]) -> None:
        for name, given in _descriptions(values, plain, self._keywords).items():
            if given != (planned := self._descriptions[name]):
                raise ArgumentError(f"{name} is {given}, but in the plan it is {planned}")


def _descriptions(
    given: tuple[Any, ...], plain: tuple[Any, ...], keywords: Keywords
) -> dict[str, str]:
    """The type and shape of each input."""
    names, results = (*NAMES, *extra_slots(keywords.epilogue)), result_slots(keywords.epilogue)
    described = {}
    for slot, (name, value) in enumerate(zip(names, plain, strict=False)):
        if slot in results:
            continue
        if type(given[slot]) is Quantized:
            described[name] = f"{given[slot].format} codes of shape {given[slot].shape}"
        elif view := view_of(name, value):
            described[name] = f"{view.type} of shape {tuple(value.shape)}"
        else:
            described[name] = "absent" if value is None else "a number"
    return described
