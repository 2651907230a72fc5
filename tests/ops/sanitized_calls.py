"""Each family of kernels at ragged sizes, for compute-sanitizer to watch.

With --planted, it runs one kernel that has lost a barrier and its test for the edge.
"""

import itertools
import re
import sys
from dataclasses import replace

import cupy
from attention_problems import drawn, long_mask
from grouped_problems import drawn_mixture, drawn_product
from support import whole

import portable_gemm as pg
from portable_gemm.description.fitting import fit
from portable_gemm.description.target import find_target
from portable_gemm.errors import UnsupportedError
from portable_gemm.ops.attending import GRADIENTS, RESULTS, Request, attend
from portable_gemm.ops.parallel import started
from portable_gemm.planning.attention import Settings
from portable_gemm.planning.attention_shapes import INPUTS
from portable_gemm.runtime.cuda import CudaRuntime
from portable_gemm.runtime.selection import current_choice
from portable_gemm.suite import check
from portable_gemm.suite.cases import builtin_cases

CASES = {
    "sm60": r"f16_odd|simt_tnt",
    "sm70": r"f16_odd|best_nt",
    "sm75": r"f16_whole|s8_odd|\.b1|gemm_thin|gemm_warp\.bf16_row_column|convolution"
    r"|quantised\.(int4|nvfp4|nf4|int8_by_int8)_.*_\d?[15]$",
    "sm90": r"gemm_ragged\.(f16|tf32|f32|spec)|gemm_split_k|array|planar_cf16|f64_odd|three_passes"
    r"|interleaved_4|gemm_specialised\.(f16_row_column|f32.*tf32x3_128x128|s8.*_64x64)"
    r"|gemm_warp\.f16_row_column|convolution|quantised\..*_\d*0$",
}


def run_case(target, case):
    with pg.use("cuda", target):
        try:
            fit(case.kernel, find_target(target))
        except UnsupportedError:
            return 0
        assert not check.failures(case), case.name
        return 1


def convolutions():
    for channels, groups, taps in ((3, 1, 3), (24, 1, 3), (24, 1, 1), (24, 24, 3), (5, 5, 3)):
        x, w = whole(2, 13, 11, channels), whole(channels, channels // groups, taps, taps)
        for each in (x.transpose(0, 3, 1, 2), x.transpose(0, 3, 1, 2).copy()):
            pg.conv2d(each, w, whole(channels), padding=taps // 2, groups=groups)


def decoding():
    q = pg.quantize(whole(37, 200), "int4", block=10, symmetric=False)
    pg.gemm(whole(3, 200), q.T), pg.gemm(whole(3, 37), q)


def attention():
    """Each way of handing over and of copying, with the gradients."""
    problems = [(x, *drawn(y)) for x, y in itertools.product(("sm70", "sm75", "sm90"), range(3))]
    long = [whole(2, 2, x, 64) / 8 for x in (300, 530, 530)]
    problems += ((x, long, {"mask": long_mask("band", 2, 300, 530)}) for x in ("sm75", "sm90"))
    problems.append(("sm90", [whole(9, 16, 130, 128) / 8] * 3, {"causal": True}))
    for target, (q, k, v), given in problems:
        arrays, settings = [q, k, v, *map(given.get, INPUTS[3:])], map(given.get, Settings._fields)
        request = Request(Settings(*settings)._replace(causal="causal" in given), RESULTS)
        with pg.use("cuda", target):
            result, _, ends = attend(current_choice(), arrays, request)
            if "block_table" not in given:
                arrays += result, ends, result, None
                attend(current_choice(), arrays, request._replace(written=GRADIENTS))


def experts():
    for target, seed in itertools.product(("sm75", "sm90"), range(4)):
        with pg.use("cuda", target):
            given, bias = drawn_product(seed)
            pg.gemm_grouped(*given, bias=bias)
            given, keywords = drawn_mixture(seed)
            pg.moe(*given, **keywords)


def run_planted():
    compile_program = CudaRuntime.compile

    def faulty(runtime, program):
        source = program.source.replace("block_barrier();  // The stage to read", "//")
        source = source.replace(
            "mn < mn_left &&", "" if "memcheck" in sys.argv else "mn < mn_left &&"
        )
        return compile_program(runtime, replace(program, source=source))

    CudaRuntime.compile = faulty
    with pg.use("cuda", "sm75"):
        pg.gemm(whole(33, 256), whole(40, 256).T)


if __name__ == "__main__":
    cupy.cuda.set_allocator(None)  # In a pool, an access just past an array would go unseen.
    if "--planted" in sys.argv:
        run_planted()
        sys.exit()
    chosen = [
        (target, case)
        for target, pattern in CASES.items()
        for case in builtin_cases(find_target(target))
        if re.search(pattern, case.name)
    ]
    if "--compile" in sys.argv:
        with started(lambda each: run_case(*each), chosen) as runs:
            print(sum(each.result() for each in runs), "cases")
    else:
        print(sum(run_case(*each) for each in chosen), "cases")
    with pg.use("cuda"):
        convolutions()
        decoding()
    attention()
    experts()
