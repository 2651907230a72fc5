"""Plans a mixture of experts: sort, gather, two grouped products, and the weighted sum."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from portable_gemm.arrays.views import dense_view
from portable_gemm.description.codings import PARTS, Encoding
from portable_gemm.description.elements import BF16, F16, F32, FP8_TYPES, S32, ElementType
from portable_gemm.description.expression import Expression
from portable_gemm.description.kernel import Kernel
from portable_gemm.description.schedule import VECTOR_BYTES
from portable_gemm.description.values import ceil_div
from portable_gemm.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from portable_gemm.lowering.arguments import divisor_fields
from portable_gemm.lowering.groups import lower_experts
from portable_gemm.lowering.source import HELPER_THREADS
from portable_gemm.planning.grouped import INDICES, MAX_ROWS, add_grouped, grouped_problem
from portable_gemm.planning.launch import Launch, Use
from portable_gemm.planning.options import Options
from portable_gemm.planning.planner import Planner
from portable_gemm.planning.problem import Groups, Matrix
from portable_gemm.planning.shapes import as_matrix

MATRICES = ("w_gate", "w_up", "w_down")
BIASES = tuple(f"biases[{i}]" for i in range(3))
INPUTS = ("x", *MATRICES, "experts", "weights", *BIASES)
NAMES = (*INPUTS, *(f"{name}'s {part}" for name in MATRICES for part in PARTS), "out")
_FLOATS, _ALONE = (F16, BF16, F32), (1, 1)


class Settings(NamedTuple):
    epilogue: Expression  # Of the gate's and the up's totals.
    encodings: tuple[Encoding | None, ...]  # For each of MATRICES.
    precision: str | None = None


class Sizes(NamedTuple):
    tokens: int
    chosen: int
    experts: int
    hidden: int
    inner: int


def sizes_of(views: Sequence[Any], settings: Settings) -> Sizes:
    """It refuses arrays that do not fit together."""
    named = dict(zip(NAMES, views, strict=False))
    for name, accepted in (("x", _FLOATS), ("experts", INDICES), ("weights", _FLOATS)):
        if named[name].type not in accepted:
            listed = ", ".join(each.array_name for each in accepted)
            raise ArgumentTypeError(f"{name} is {named[name].type.array_name}; accepted: {listed}")
    for name, encoding in zip(MATRICES, settings.encodings, strict=True):
        if not encoding and named[name].type not in (named["x"].type, *FP8_TYPES):
            raise ArgumentTypeError(
                f"{name} is {named[name].type}; it must be quantised, or {named['x'].type} as x is"
            )
    shapes = {name: view.shape for name, view in named.items() if view and name in INPUTS}
    for name, encoding in zip(MATRICES, settings.encodings, strict=True):
        shapes[name] = encoding.shape_for(shapes[name]) if encoding else shapes[name]
    if [len(shapes[name]) for name in ("x", "experts", "w_gate")] != [2, 2, 3]:
        raise ArgumentError(
            "x must be (tokens, hidden), experts (tokens, chosen) and w_gate (experts, hidden, "
            f"inner); they are {shapes['x']}, {shapes['experts']} and {shapes['w_gate']}"
        )
    (tokens, hidden), (_, chosen), (count, _, inner) = (
        shapes[x] for x in ("x", "experts", "w_gate")
    )
    wanted = [(tokens, hidden), *[(count, hidden, inner)] * 2, (count, inner, hidden)]
    wanted += *[(tokens, chosen)] * 2, *[(count, inner)] * 2, (count, hidden)
    for name, shape in zip(INPUTS, wanted, strict=True):
        if shapes.get(name, shape) != shape:
            raise ArgumentError(
                f"{name} has shape {shapes[name]}; with x of {shapes['x']}, {count} experts that "
                f"are {inner} wide and {chosen} chosen, it must have {shape}"
            )
    return Sizes(tokens, chosen, count, hidden, inner)


class ExpertsPlanner:
    """`views` has one for each of NAMES."""

    def __init__(self, planner: Planner, views: Sequence[Any], settings: Settings) -> None:
        self.planner, self.views, self.settings = planner, views, settings
        self.sizes = tokens, chosen, count, hidden, _ = sizes_of(views, settings)
        # With no experts, each token has nothing to add up.
        self.chosen = chosen if count else 0
        self.choices = tokens * self.chosen
        if max(self.choices, tokens * ceil_div(hidden, HELPER_THREADS)) > MAX_ROWS:
            raise UnsupportedError(f"moe takes up to {MAX_ROWS:,} choices; split the tokens")
        self.ends, self.rows = (planner.scratch(S32, 1, x, _ALONE) for x in (count, self.choices))

    def add_all(self) -> Kernel | None:
        """Gives the first product's kernel, if it has any work."""
        tokens, _, _, hidden, inner = self.sizes
        if not (tokens and hidden):
            return None
        x, out, kernel = self._matrix("x"), self._matrix("out"), None
        # An expert's result may be beyond f16 even if the weighted sum is not.
        results = self._scratch(F32 if x.type is F16 else x.type, hidden)
        if self.choices:
            gathered, gated = self._scratch(x.type, hidden), self._scratch(x.type, inner)
            self._add_sort()
            self._add_by_tokens("gather", Use(x, _ALONE), Use(gathered, _ALONE, True))
            kernel = self._add_product(gathered, gated, (0, 1), self.settings.epilogue)
            self._add_product(gated, results, (2,), None)
        self._add_by_tokens("mix", Use(out, _ALONE, True), Use(results, _ALONE))
        return kernel

    def _matrix(self, name: str) -> Matrix:
        view = self.views[slot := NAMES.index(name)]
        return as_matrix(view, slot, (*_ALONE, *view.shape))

    def _scratch(self, element: ElementType, columns: int) -> Matrix:
        return self.planner.scratch(element, self.choices, columns, _ALONE)

    def _values(self) -> dict[str, Any]:
        sizes = {
            "tokens": self.sizes.tokens,
            "width": self.sizes.hidden,
            "count": self.sizes.experts,
        }
        chosen = divisor_fields(self.chosen) if self.chosen else (0, 0, 0)
        return sizes | {"chosen": chosen, "rows": Use(self.rows, _ALONE, True)}

    def _add_sort(self) -> None:
        experts = self._matrix("experts")
        own = {"experts": Use(experts, _ALONE), "ends": Use(self.ends, _ALONE, True)}
        program = lower_experts("sort", self.planner.target, Index=experts.type)
        self.planner.add_launch(Launch(program, self._values() | own), 0, self.sizes.experts)

    def _add_by_tokens(self, step: str, by_tokens: Use, by_rows: Use) -> None:
        token, weights = by_tokens.matrix, self._matrix("weights")
        run = VECTOR_BYTES // token.type.size
        run, named = run if token.run_length == run else 1, {"Token": token.type}
        named |= {"Row": by_rows.matrix.type, "Weight": weights.type} if step == "mix" else {}
        pieces = ceil_div(self.sizes.hidden, run * HELPER_THREADS)
        own = {"by_tokens": by_tokens, "by_rows": by_rows, "weights": Use(weights, _ALONE)}
        values = self._values() | own | {"pieces": divisor_fields(pieces)}
        launch = Launch(lower_experts(step, self.planner.target, run, **named), values)
        self.planner.add_launch(launch, 0, self.sizes.tokens * pieces)

    def _add_product(
        self, a: Matrix, d: Matrix, members: Sequence[int], epilogue: Expression | None
    ) -> Kernel | None:
        """It is read as a call of `gemm_grouped` would be, and then given this call's slots."""
        own = [(MATRICES[i], BIASES[i]) for i in members]
        encodings = tuple(self.settings.encodings[i] for i in members)
        names = [None, own[0][0], None, own[0][1], None, *(x for pair in own[1:] for x in pair)]
        names += (
            f"{x}'s {y}" for (x, _), z in zip(own, encodings, strict=True) if z for y in PARTS
        )
        slots = [NAMES.index(name or "x") for name in names]
        views = [self.views[slot] for slot in slots]
        views[0], views[4] = (dense_view(x.type, (x.rows, x.columns)) for x in (a, d))
        views[2] = dense_view(S32, (self.sizes.experts,))
        options = Options(precision=self.settings.precision, epilogue=epilogue)
        options = replace(options, encodings=(None, *encodings) * any(encodings))
        problem = grouped_problem(views, options, "m")
        problem = problem.rebatched(problem.batch, lambda x: _in_slots(x, slots))
        problem = problem._replace(a=a, d=d, groups=Groups(self.ends, clears=False))
        return add_grouped(self.planner, problem, options)


def _in_slots(matrix: Matrix, slots: Sequence[int]) -> Matrix:
    second = matrix.second and matrix.second._replace(slot=slots[matrix.second.slot])
    return matrix._replace(slot=slots[matrix.slot], second=second)
