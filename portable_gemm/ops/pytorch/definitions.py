"""What PyTorch must know of each public function. Its operator and all its rules follow from that.

Each function applies an expression to totals and inputs, and each total is a sum of terms.
"""

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from portable_gemm.arrays.quantised import Quantized
from portable_gemm.description.codings import PARTS
from portable_gemm.description.epilogue import input_names
from portable_gemm.description.expression import Expression, activation_expression
from portable_gemm.errors import ArgumentError
from portable_gemm.ops import convolution, grouped_product, mixing, product, product_sets
from portable_gemm.ops.call import Operation
from portable_gemm.ops.product_sets import SET
from portable_gemm.ops.pytorch.bilinear import Bilinear, Convolutions, Matrices
from portable_gemm.ops.pytorch.settings import from_text
from portable_gemm.planning.coded import OPERANDS, part_names
from portable_gemm.planning.experts import INPUTS as MOE_INPUTS
from portable_gemm.planning.experts import MATRICES
from portable_gemm.planning.experts import Settings as MoeSettings
from portable_gemm.planning.extras import PAIRED_B, PAIRED_BIAS, extra_slots, is_pair
from portable_gemm.planning.grouped import ENDS
from portable_gemm.planning.options import Keywords, Options, parse_options
from portable_gemm.planning.problem import BIAS, A, B, C
from portable_gemm.planning.window import FORMS
from portable_gemm.runtime.selection import Choice

Values = Sequence[Any]  # A tensor, a number or None for each slot, and then alpha and beta.


class Term(NamedTuple):
    """`scale` times the array in one slot, or times the product of those in two."""

    scale: Any
    slots: tuple[int, ...]


class Application(NamedTuple):
    """One use of the expression. It gives as many of the call's results as that has."""

    totals: list[list[Term]]
    inputs: Sequence[int] = ()  # Their slots.


class Definition(ABC):
    """A public function, with its settings read."""

    options: Options

    @abstractmethod
    def __init__(self, **settings: Any) -> None: ...

    @abstractmethod
    def run(self, choice: Choice, values: Values) -> Any: ...

    @abstractmethod
    def operation(self, values: Values) -> Operation: ...

    def applications(self, values: Values) -> list[Application]:
        expression, (alpha, beta) = self.options.epilogue, values[-2:]
        totals = [[Term(alpha, (A, B)), Term(beta, (C,)), Term(1, (BIAS,))]]
        if is_pair(expression):
            totals.append([Term(alpha, (A, PAIRED_B)), Term(1, (PAIRED_BIAS,))])
        names = input_names(expression) if expression else []
        return [Application(totals, [extra_slots(expression)[name] for name in names])]

    def bilinear(self, multiply: Any) -> Bilinear:
        """The product in its terms. `multiply` calls an operator, as `entry.apply` does."""
        if self.options.kernel and self.options.kind != "planar":
            _refuse_conjugates(self.options.kernel.conjugate)
        return Matrices(multiply, self.options.precision)

    def as_addend(self, slot: int, tensor: Any) -> Any:
        """A view that broadcasts to the result, and has no more axes."""
        while tensor.dim() and tensor.shape[0] == 1:
            tensor = tensor[0]
        return tensor

    @property
    def expression(self) -> Expression:
        return self.options.epilogue or activation_expression(self.options.activation)

    @property
    def products(self) -> int:
        """How many times it does the multiply-adds of one."""
        return self.expression.totals

    def terms(self, values: Values) -> list[Term]:
        """Those whose arrays are present."""
        totals = (total for each in self.applications(values) for total in each.totals)
        return [x for x in itertools.chain(*totals) if values[x.slots[0]] is not None]

    def operand_slots(self, values: Values) -> set[int]:
        return {slot for term in self.terms(values) if term.slots[1:] for slot in term.slots}

    def parts(self, values: Values) -> dict[str, Any]:
        """By name, what the quantised operands have besides their codes."""
        names = part_names(self.options.encodings)
        return dict(zip(names, values[-2 - len(names) : -2], strict=True))

    def put_together(self, values: Values) -> list[Any]:
        """With a Quantized in the place of each operand's codes."""
        whole, parts = list(values), iter(self.parts(values).values())
        for slot, encoding in zip(OPERANDS.values(), self.options.encodings, strict=False):
            if encoding:
                arrays = values[slot], *itertools.islice(parts, len(PARTS))
                whole[slot] = Quantized.holding(encoding, arrays)
        return whole


def _refuse_conjugates(conjugate: Sequence[bool]) -> None:
    if any(conjugate):
        raise ArgumentError("a kernel that conjugates cannot record gradients; use Tensor.conj()")


class Gemm(Definition):
    def __init__(self, **settings: Any) -> None:
        self.keywords = Keywords(**settings)
        self.options = parse_options(*self.keywords)

    def run(self, choice: Choice, values: Values) -> Any:
        return product.dispatch(choice, tuple(values), self.keywords)

    def operation(self, values: Values) -> Operation:
        return product.Product(self.options)


class Convolution(Definition):
    def __init__(self, **settings: Any) -> None:
        self.settings = convolution.Settings(**settings)
        self.options = self.settings.options()

    def run(self, choice: Choice, values: Values) -> Any:
        return convolution.convolve(choice, values[:-2], self.settings)

    def operation(self, values: Values) -> Operation:
        return convolution.Convolution(self.settings)

    def bilinear(self, multiply: Any) -> Bilinear:
        return Convolutions(multiply, self.settings)

    def as_addend(self, slot: int, tensor: Any) -> Any:
        is_bias = slot == BIAS or (slot == PAIRED_BIAS and is_pair(self.options.epilogue))
        return tensor[(..., *[None] * FORMS[self.settings.form][1])] if is_bias else tensor


class GemmArray(Definition):
    def __init__(self, **settings: Any) -> None:
        self.settings = product_sets.Settings(**settings)
        self.options = self.settings.options()

    def run(self, choice: Choice, values: Values) -> Any:
        return product_sets.multiply_sets(choice, values, self.settings)

    def operation(self, values: Values) -> Operation:
        return product_sets.Products(len(values) // SET, self.options)

    def applications(self, values: Values) -> list[Application]:
        (terms,) = super().applications(values)[0].totals
        return [
            Application([[Term(scale, tuple(first + x for x in slots)) for scale, slots in terms]])
            for first in range(0, len(values) - 2, SET)
        ]


class GemmPlanar(GemmArray):
    def applications(self, values: Values) -> list[Application]:
        """Each complex term is a real one for each choice of its arrays' planes."""
        (terms,) = Definition.applications(self, values)[0].totals
        kernel = self.options.kernel
        conjugated = dict(zip((A, B), (kernel or self.options).conjugate, strict=True))
        real, imaginary = [], []
        for scale, slots in terms:
            planes = [((x, 1), (x + SET, -1j if conjugated.get(x) else 1j)) for x in slots]
            for chosen in itertools.product(*planes):
                own_slots, units = zip(*chosen, strict=True)
                factor = scale * complex(units[0] * (units[1] if units[1:] else 1))
                real.append(Term(factor.real, own_slots))
                imaginary.append(Term(factor.imag, own_slots))
        return [Application([real]), Application([imaginary])]


class GemmGrouped(Definition):
    def __init__(self, axis: str, **settings: Any) -> None:
        self.axis, self.keywords = axis, Keywords(**settings)
        self.options = parse_options(*self.keywords)

    def run(self, choice: Choice, values: Values) -> Any:
        return grouped_product.multiply_groups(self.axis, choice, values, self.keywords)

    def operation(self, values: Values) -> Operation:
        return grouped_product.Grouped(self.options, self.axis)

    def applications(self, values: Values) -> list[Application]:
        ((totals, inputs),) = super().applications(values)
        return [
            Application([[x for x in terms if ENDS not in x.slots] for terms in totals], inputs)
        ]

    def operand_slots(self, values: Values) -> set[int]:
        return super().operand_slots(values) | {ENDS}


class Moe(Definition):
    """It is traced only where no gradient is needed. Otherwise `experts.py` takes it apart."""

    products = 1

    def __init__(self, epilogue: Expression, encodings: Any = (), precision: Any = None) -> None:
        self.settings = MoeSettings(epilogue, encodings or (None,) * len(MATRICES), precision)
        self.options = Options(precision=precision, epilogue=epilogue)

    def run(self, choice: Choice, values: Values) -> Any:
        return mixing.mix(choice, values, self.settings)

    def operation(self, values: Values) -> Operation:
        return mixing.Mixture(self.settings)

    def applications(self, values: Values) -> list[Application]:
        return [Application([[Term(1, (A, slot))] for slot, _ in enumerate(MATRICES, B)])]

    def bilinear(self, multiply: Any) -> Bilinear:
        raise ArgumentError("this graph was traced where moe needed no gradients; trace it anew")

    def put_together(self, values: Values) -> list[Any]:
        whole, parts = list(values[: len(MOE_INPUTS)]), iter(values[len(MOE_INPUTS) :])
        for slot, encoding in enumerate(self.settings.encodings, B):
            arrays = values[slot], *itertools.islice(parts, len(PARTS))
            whole[slot] = Quantized.holding(encoding, arrays) if encoding else values[slot]
        return whole


DEFINITIONS: dict[str, Callable[..., Definition]] = {
    "gemm": Gemm,
    **{form: functools.partial(Convolution, form=form) for form in FORMS},
    "gemm_array": GemmArray,
    "gemm_planar": GemmPlanar,
    **{
        name: functools.partial(GemmGrouped, axis)
        for axis, name in grouped_product.OPERATORS.items()
    },
    "moe": Moe,
}


@functools.lru_cache(maxsize=1024)
def defined(name: str, text: str) -> Definition:
    return DEFINITIONS[name](**from_text(text))
