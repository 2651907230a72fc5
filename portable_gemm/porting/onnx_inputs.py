"""Draws inputs for an ONNX model.

A file says which sizes are free, but seldom what they may be. So the usual ones are tried in turn.
"""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx

from portable_gemm.errors import ArgumentError
from portable_gemm.frameworks.onnx.graphs import Model, input_names
from portable_gemm.frameworks.onnx.runtime import with_inner_nodes
from portable_gemm.porting.model_inputs import TOKENS, drawn, identity
from portable_gemm.porting.request import Request
from portable_gemm.porting.sampling import Array

Shapes = dict[str, tuple[int, ...]]

_CACHE = re.compile(r"past|cache|(^|[._])kv([._]|$)")
_KEEP_INDEXES = ("Reshape", "Cast", "Unsqueeze")


class _Guess(NamedTuple):
    batch: int | None = None  # By default 2, and 1 for images.
    length: int = TOKENS
    side: int = 224
    past: int = 8
    follows_weights: bool = True  # For the number of channels or features.


# The first is what release 648e54f drew, whose records must be of the same inputs.
_PLAIN = _Guess(follows_weights=False)
_WITH_CACHE = _Guess(2), _Guess(2, length=1), _Guess(2, past=0), _Guess(1, length=1), _Guess(1)
_OTHERS = (
    _Guess(1),
    *(_Guess(1, length=length) for length in (77, 128, 3000, 16_000)),
    *(_Guess(1, side=side) for side in (256, 384, 512, 640, 32, 28)),
)


def drawn_inputs(model: Any, request: Request) -> dict[str, Array]:
    """The first that the model runs on."""
    drawer = _Drawer(model.graph, request)
    trial, refusals = Model(model, None), []
    tried: dict[str, dict[str, Array]] = {}
    for guess in drawer.guesses():
        try:
            inputs = drawer.inputs(guess)
            if tried.setdefault(identity(inputs.items()), inputs) is inputs:
                trial.run(inputs)
                return inputs
        except ArgumentError as error:
            refusals.append(error)
    raise ArgumentError(
        f"no inputs that were drawn suit the model; give some with --inputs FILE.npz. With the "
        f"first, {refusals[0]}"
    )


class _Drawer:
    def __init__(self, graph: Any, request: Request) -> None:
        self._request = request
        wanted = set(input_names(graph))
        self._types = {x.name: x.type.tensor_type for x in graph.input if x.name in wanted}
        for name, tensor in self._types.items():
            if not tensor.HasField("shape"):
                raise ArgumentError(f"cannot draw {name}; give it with --inputs FILE.npz")
        self._stored = {each.name: tuple(each.dims) for each in graph.initializer}
        self._nodes = list(with_inner_nodes(*graph.node))
        self._caches = [
            name
            for name, tensor in self._types.items()
            if _CACHE.search(name.lower()) and len(tensor.shape.dim) > 2 and "mask" not in name
        ]
        self._masks = [x for x in self._types if "mask" in x and "encoder" not in x]
        others = (name for name in self._types if name not in self._caches)
        self._main = next(others, next(iter(self._types), ""))

    def guesses(self) -> Iterator[_Guess]:
        yield _PLAIN
        yield from _WITH_CACHE if self._caches else ()
        yield from _OTHERS

    def _shapes(self, guess: _Guess) -> Shapes:
        """A given shape is the main input's, and fixes the sizes that others share by name."""
        named: dict[str, int] = {}
        given, main = self._request.shape, self._main
        guess = guess._replace(batch=given[0]) if given and guess.batch else guess
        shapes = {}
        for name in sorted(self._types, key=lambda name: name != main):
            axes = self._types[name].shape.dim
            usual = given if given and name == main else self._usual(name, guess)
            shape = []
            for axis, size in zip(axes, usual, strict=False):
                is_shared = axis.dim_param and (guess is _PLAIN or name not in self._caches)
                size = named.setdefault(axis.dim_param, size) if is_shared else size
                shape.append(axis.dim_value if axis.dim_value > 0 else size)
            if given and name == main and (tuple(shape) != given or len(axes) != len(given)):
                form = "x".join(str(x.dim_value or x.dim_param or "?") for x in axes)
                raise ArgumentError(f"{name} has the shape {form}; got {given}")
            shapes[name] = tuple(shape)
        if guess is not _PLAIN and self._caches:
            self._fit_to_the_cache(shapes)
        return {name: shapes[name] for name in self._types}

    def _usual(self, name: str, guess: _Guess) -> tuple[int, ...]:
        axes = self._types[name].shape.dim
        if guess is not _PLAIN and name in self._caches:
            length = TOKENS if "encoder" in name or "cross" in name else guess.past
            batch_at = self._batch_axis(name)
            return tuple(guess.batch or 1 if i == batch_at else length for i in range(len(axes)))
        length = TOKENS if "encoder" in name and self._caches else guess.length
        shape = [guess.batch or 2, *[length] * max(8, len(axes))]
        if len(axes) == 4 or (len(axes) == 5 and guess.follows_weights):
            is_channels_last = guess.follows_weights and axes[-1].dim_value > 0
            second = guess.side if is_channels_last and len(axes) == 4 else 3
            shape = [guess.batch or 1, second, *[TOKENS] * (len(axes) - 4), guess.side, guess.side]
        for node in self._nodes if guess.follows_weights else ():
            weight = self._stored.get(node.input[1]) if node.input[:-1][:1] == [name] else None
            if weight and node.op_type == "Conv":
                shape[1] = weight[1] * math.prod(x.i for x in node.attribute if x.name == "group")
            elif weight and node.op_type == "MatMul":
                shape[len(axes) - 1] = weight[0]
            elif weight and node.op_type == "MatMulNBits":
                shape[len(axes) - 1] = next((x.i for x in node.attribute if x.name == "K"), 1)
        return tuple(shape)

    def _batch_axis(self, cache: str) -> int | None:
        axes = self._types[cache].shape.dim
        free = [index for index, axis in enumerate(axes) if axis.dim_value <= 0]
        names = {each.dim_param for each in self._types[self._main].shape.dim[:1]} - {""}
        named = [i for i in free if axes[i].dim_param in names or "batch" in axes[i].dim_param]
        return next(iter(named or (free if len(free) > 1 or free == [0] else [])), None)

    def _fit_to_the_cache(self, shapes: Shapes) -> None:
        """A mask spans the cached tokens and the new ones, whatever its axes are called."""
        past, new = self._lengths(shapes)
        for name in (*self._masks, *(x for x in shapes if "position" in x)):
            axes, shape = self._types[name].shape.dim, list(shapes[name])
            sizes = (new, past + new) if name in self._masks else (new,)
            for index, size in zip((-1, -2)[: len(axes) - 1 or 1], sizes[::-1], strict=False):
                if axes and axes[index].dim_value <= 0:
                    shape[index] = size
            shapes[name] = tuple(shape)

    def _lengths(self, shapes: Shapes) -> tuple[int, int]:
        """Of the cached tokens, and of the new ones."""
        new = (1, *shapes.get(self._main, ()))[:3][-1]
        for name in self._caches:
            if "encoder" not in name and "cross" not in name:
                axes = enumerate(self._types[name].shape.dim)
                free = [index for index, axis in axes if axis.dim_value <= 0]
                free = [index for index in free if index != self._batch_axis(name)]
                return shapes[name][free[-1] if free else -2], new
        return 0, new

    def inputs(self, guess: _Guess) -> dict[str, Array]:
        shapes = self._shapes(guess)
        past, new = self._lengths(shapes)
        # Names that say what a value must be.
        known = {
            r"use_cache": past > 0,
            r"total_(seq|sequence)_len": past + new,
            r"past_(seq|sequence)_len": past,
            r"seqlens_k": past + new - 1,
            r"(^|_)len(gth)?s?$": new,
            r"^(sr|sampl(e|ing)_rate)$": 16_000,
            r"^(scales|speed|temperature|sigma)$": 1,
        }
        inputs = {}
        for name, shape in shapes.items():
            dtype = onnx.helper.tensor_dtype_to_np_dtype(self._types[name].elem_type)
            value = next((x for key, x in known.items() if re.search(key, name.lower())), None)
            if value is not None and len(shape) < 2 and guess is not _PLAIN:
                inputs[name] = np.full(shape, value, dtype)
                continue
            inputs[name] = drawn(name, shape, dtype, self._request.seed, self._limit(name))
            if "position" in name and dtype.kind in "iu" and guess.past and guess is not _PLAIN:
                inputs[name] += past
        return inputs

    def _limit(self, name: str) -> int:
        """The rows of the tables that an input indexes, if that can be seen; else the safest."""
        indexes, limits = {name}, list[int]()
        for node in self._nodes:
            if node.op_type in _KEEP_INDEXES and node.input[0] in indexes:
                indexes.add(node.output[0])
            elif node.op_type == "Gather" and node.input[1] in indexes:
                limits += self._stored.get(node.input[0], ())[:1]
        return min(limits, default=2)
