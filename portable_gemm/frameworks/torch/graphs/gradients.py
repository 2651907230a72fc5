"""Takes a convolution's backward operator apart, so that its products can be ours."""

import operator
from collections.abc import Sequence
from typing import Any

from torch.fx import Graph, Node

from portable_gemm.frameworks.torch.graphs.nodes import Builder, aten, same_sizes, value_of
from portable_gemm.frameworks.torch.graphs.operators import PRODUCT
from portable_gemm.frameworks.torch.graphs.products import suits_our_kernels
from portable_gemm.frameworks.torch.graphs.strides import Layouts
from portable_gemm.frameworks.torch.products import convolution_settings
from portable_gemm.ops.convolution import is_channels_last
from portable_gemm.ops.pytorch.arguments import as_arguments
from portable_gemm.ops.pytorch.settings import as_text
from portable_gemm.planning.window import FORMS, WEIGHT

BACKWARD = aten.convolution_backward.default
_ONLY_THE_WEIGHTS = [False, True, False]


def taken_apart(of_output: Any, x: Any, w: Any, bias_shape: Any, *settings: Any) -> Any:
    """A decomposition. The input's gradient is a convolution, and may then get an epilogue."""
    *window, wanted = settings
    for taps in w.shape[2:]:
        int(taps)  # A setting holds these. The backward graph is too late to fix a dynamic one.
    if list(wanted) == _ONLY_THE_WEIGHTS or not _suit(of_output, x, w):
        return NotImplemented
    of_x = _for_input(of_output, x, w, *window) if wanted[0] else None
    of_w = BACKWARD(of_output, x, w, None, *window, _ONLY_THE_WEIGHTS)[1] if wanted[1] else None
    return of_x, of_w, of_output.sum([0, *range(2, x.dim())]) if wanted[2] else None


def _suit(*tensors: Any) -> bool:
    first = tensors[0]
    are_alike = all(x.dtype == first.dtype and suits_our_kernels(x, first.device) for x in tensors)
    return are_alike and first.dim() <= 5


def _for_input(
    of_output: Any,
    x: Any,
    w: Any,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    is_transposed: bool,
    _output_padding: Sequence[int],
    groups: int,
) -> Any:
    """Where a dynamic size decides what lies past the last patch, it makes the most and cuts."""
    window = [
        list(each) * (x.dim() - 2 if len(each) == 1 else 1) for each in (stride, padding, dilation)
    ]
    spare = []
    for size, taps, step, pad, gap in zip(x.shape[2:], w.shape[2:], *window, strict=True):
        rest = 0 if is_transposed else (size + 2 * pad - (taps - 1) * gap - 1) % step
        spare.append(rest if isinstance(rest, int) else step - 1)
    found = aten.convolution(of_output, w, None, *window, not is_transposed, spare, groups)
    for axis, size in enumerate(x.shape[2:], 2):
        if not same_sizes([found.shape[axis]], [size]):
            found = found.narrow(axis, 0, size)
    return found


def replace_weight_gradients(graph: Graph, emit: Builder, layouts: Layouts) -> dict[Node, Any]:
    """Gives each new node that stands for an old one, with the old one's traced value."""
    traced = {}
    for node in [x for x in graph.nodes if x.target is BACKWARD and _is_for_weights(x)]:
        for user in list(node.users):
            with graph.inserting_before(node):
                new = _weight_gradient(node, value_of(user), emit, layouts)
            traced[new] = value_of(user)
            user.replace_all_uses_with(new)
            graph.erase_node(user)
        graph.erase_node(node)
    return traced


def _is_for_weights(node: Node) -> bool:
    is_alone = all(x.target is operator.getitem and x.args[1] == 1 for x in node.users)
    return is_alone and _suit(*map(value_of, node.args[:3]))


def _weight_gradient(node: Node, like: Any, emit: Builder, layouts: Layouts) -> Node:
    of_output, x, _, _, stride, padding, dilation, is_transposed, extra, groups, _ = node.args
    is_1d, window = like.dim() == 3, (stride, padding, dilation, extra)
    form, settings = convolution_settings(like.dim() - 2, window, is_transposed, groups)
    operands = []
    for each in (of_output, x) if is_transposed else (x, of_output):
        image = emit(aten.unsqueeze.default, each, 2) if is_1d else each
        operands.append(image if each.op == "placeholder" else layouts.as_image(emit, image))
    settings |= {"taps": [1] * is_1d + [*like.shape[2:]], "out_dtype": like.dtype}
    settings["channels_last"] = is_channels_last(like.shape, like.stride(), like.dim() - 2)
    given = as_arguments((*operands, None, None, None, 1, 1), as_text(settings), Node)
    found = emit(operator.getitem, emit(PRODUCT, WEIGHT.format(FORMS[form][1]), *given), 0)
    return emit(aten.squeeze.dim, found, 2) if is_1d else found
