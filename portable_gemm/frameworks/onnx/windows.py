"""From the attributes of an ONNX convolution to a product."""

from typing import Any

from portable_gemm.errors import ArgumentError
from portable_gemm.frameworks.onnx.tensors import Array, Multiply
from portable_gemm.frameworks.products import Product


def window_of(x: Array, w: Array, given: dict[str, Any]) -> dict[str, list[Any]]:
    """The settings that have an item for each axis."""
    if (axes := x.ndim - 2) not in (1, 2, 3):
        raise ArgumentError(f"{axes}-D convolution is not supported")
    strides, dilations = (list(given.get(key, [1] * axes)) for key in ("strides", "dilations"))
    pads = given.get("pads", [0] * 2 * axes)
    if (len(strides), len(dilations), len(pads), w.ndim) != (axes, axes, 2 * axes, x.ndim):
        raise ArgumentError("its attributes do not suit its inputs")
    padding = [[pads[i], pads[i + axes]] for i in range(axes)]
    return {"stride": strides, "padding": padding, "dilation": dilations}


def forward_window(x: Array, w: Array, given: dict[str, Any]) -> dict[str, list[Any]]:
    """With any automatic padding worked out."""
    settings = window_of(x, w, given)
    if (mode := given.get("auto_pad") or "NOTSET") != "NOTSET":
        sizes = zip(x.shape[2:], w.shape[2:], settings["stride"], settings["dilation"], strict=True)
        settings["padding"] = [_automatic_padding(mode, *each) for each in sizes]
    return settings


def convolve(
    multiply: Multiply, role: str, arrays: Any, window: dict[str, Any], given: dict[str, Any]
) -> Array:
    """One axis becomes two, with a height of 1."""
    *images, bias = arrays
    if is_1d := images[0].ndim == 3:
        images = [each if each is None else each[:, :, None] for each in images]
        neutral = {"stride": 1, "padding": [0, 0], "dilation": 1, "output_padding": 0}
        window = {name: [neutral[name], *values] for name, values in window.items()}
    settings = window | {"groups": given.get("group", 1)}
    result = multiply(Product(role.format(images[0].ndim - 2), (*images, bias), settings))
    return result[:, :, 0] if is_1d else result


def _automatic_padding(mode: str, size: int, taps: int, stride: int, dilation: int) -> list[int]:
    reach = (size - 1) // stride * stride + (taps - 1) * dilation + 1
    total = 0 if mode == "VALID" else max(0, reach - size)
    halves = [total // 2, total - total // 2]
    return halves[::-1] if mode == "SAME_LOWER" else halves
