"""What `gemm` would launch for a problem on a target, found from the target's numbers alone."""

from portable_gemm.arrays.views import dense_view
from portable_gemm.description.elements import F16
from portable_gemm.description.fitting import fit
from portable_gemm.description.values import ceil_div
from portable_gemm.planning.cost import Size, best_slices
from portable_gemm.planning.options import Options
from portable_gemm.planning.select import kernel_for
from portable_gemm.planning.shapes import make_problem

# Blocks for each processor. One wave that is not quite full beats a second that is nearly empty.
LEAST_FILLING = 0.6


def problem(m, n, k, element=F16):
    a, b = dense_view(element, (m, k)), dense_view(element, (k, n), column_major=True)
    return make_problem(a, b, None, None, dense_view(element, (m, n)))


def chosen(size, target, element=F16, **options):
    return kernel_for([problem(*size, element)], Options(**options), target)


def slices_of(kernel, size, target):
    return best_slices(Size(*size, 1), kernel, target) if kernel.split_k_mode else 1


def launch_for(size, target):
    """The schedule, and how many tiles and slices there are for blocks to take."""
    kernel = chosen(size, target)
    sides = size[1::-1] if kernel.swap_operands else size[:2]
    down, across = map(ceil_div, sides, kernel.threadblock)
    return fit(kernel, target), down * across * slices_of(kernel, size, target)
