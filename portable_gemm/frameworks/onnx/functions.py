"""Replaces calls of a model's own functions by their nodes, so that their products are seen."""

from typing import Any

import onnx.inliner

from portable_gemm.frameworks.onnx.runtime import means_the_same, with_inner_nodes


def inlined(original: Any) -> Any:
    """A copy, in which the standard domain has only its usual, empty name."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    owners = model.graph, *model.functions
    nodes = [node for owner in owners for node in with_inner_nodes(*owner.node)]
    for each in (*nodes, *(x for owner in (model, *model.functions) for x in owner.opset_import)):
        if each.domain == "ai.onnx":
            each.domain = ""
    if not model.functions:
        return model
    _give_defaults(nodes, model.functions)
    _match_opsets(model)
    return onnx.inliner.inline_local_functions(model)


def _give_defaults(nodes: list[Any], functions: Any) -> None:
    """The inliner drops an attribute that a call leaves to the function's default."""
    defaults = {(each.domain, each.name): each.attribute_proto for each in functions}
    for node in nodes:
        given = {each.name for each in node.attribute}
        own = defaults.get((node.domain, node.op_type), ())
        node.attribute.extend(each for each in own if each.name not in given)


def _match_opsets(model: Any) -> None:
    """The inliner leaves a function of another opset, even where that makes no difference."""
    for opset in (each.version for each in model.opset_import if not each.domain):
        for function in model.functions:
            for own in function.opset_import:
                if not own.domain and means_the_same(function.node, own.version, opset):
                    own.version = opset
