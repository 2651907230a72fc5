"""The launches that go before a grouped product: they list its groups, and clear the rest."""

from collections.abc import Iterator

from portable_gemm.description.elements import F32
from portable_gemm.description.target import Target
from portable_gemm.description.values import ceil_div
from portable_gemm.lowering.groups import lower_shares
from portable_gemm.planning.launch import Area, Launch, Use
from portable_gemm.planning.problem import Problem

CLEARED_BY_BLOCK = 1 << 16  # Elements, if all the rows should lie past the last end.


def most_shares(problem: Problem, height: int) -> int:
    """Each group that has a row may leave all but one row of a tile empty."""
    if not height:
        return problem.batches
    return (problem.m + min(problem.m, problem.batches) * (height - 1)) // height


def listing(problem: Problem, height: int, shares: Area, target: Target) -> Iterator[Launch]:
    """The first writes the list. Each clears one result, with the blocks after block 0."""
    assert problem.groups
    (ends, axis, clears), alone = problem.groups, (1, 1)
    values = {"ends": Use(ends, alone), "shares": shares, "groups": ends.columns, "height": height}
    values |= {"rows": getattr(problem, axis), "columns": problem.n, "first_work": 0}
    if not (clears and axis == "m"):
        yield Launch(lower_shares(ends.type, F32, target), values, blocks=1)
        return
    clearers = min(target.processors, ceil_div(problem.m * problem.n, CLEARED_BY_BLOCK))
    for i, result in enumerate((problem.d, *dict(problem.results).values())):
        own = {"result": Use(result, alone, True), "clearers": clearers, "first_work": int(i > 0)}
        yield Launch(
            lower_shares(ends.type, result.type, target), values | own, blocks=1 + clearers
        )
