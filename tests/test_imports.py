"""Imports run one way: down docs/architecture.md's list of folders, and never in a circle."""

import ast
import graphlib
import re

import pytest
from support import ROOT, python

PACKAGE = ROOT / "portable_gemm"
FOLDERS = re.findall(r"(?m)^\| `(\w+)/`", (ROOT / "docs" / "architecture.md").read_text())
ORDER = ["errors", "files", "resources", *FOLDERS, "hf", "onnx", "torch", "__main__"]


def import_graph():
    """Imports within functions count too. A package's own file only gathers public names."""
    modules = {
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
        if path != PACKAGE / "__init__.py"
    }
    return {name: set(imported(path, modules)) for name, path in modules.items()}


def imported(path, modules):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            wanted = [(f"{node.module}.{each.name}", node.module) for each in node.names]
        else:
            wanted = [(each.name,) for each in node.names] if isinstance(node, ast.Import) else []
        for names in wanted:
            own = (x.partition(".")[2] for x in names if x.startswith("portable_gemm."))
            yield from [name for name in own if name in modules][:1]


def check(graph):
    def rank(module):
        return ORDER.index(module.partition(".")[0])

    assert [(x, y) for x, needed in graph.items() for y in needed if rank(y) > rank(x)] == []
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.toolchain
def test_the_quick_tests_are_collected_without_pytorch():
    """The machines that gate changes have it, so nothing else would notice."""
    script = "import sys, pytest; sys.modules['torch'] = None; sys.exit(pytest.main(sys.argv[1:]))"
    done = python("-c", script, "-q", "--collect-only", "-p", "no:cacheprovider", ROOT / "tests")
    assert done.returncode == 0, done.stdout[-2000:]


def test_imports_run_one_way():
    check(import_graph())


@pytest.mark.parametrize(
    "importer, module", [("lowering.source", "planning.cost"), ("ops.call", "ops.gemm")]
)
def test_a_wrong_import_is_seen(importer, module):
    graph = import_graph()
    graph[importer].add(module)
    with pytest.raises((AssertionError, graphlib.CycleError)):
        check(graph)
