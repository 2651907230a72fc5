import pytest
from support import kernel

from portable_gemm.description.elements import TYPES
from portable_gemm.library import Layout, NumericType, OpClass


def test_every_type_prints_as_it_parses():
    assert [str(NumericType(name.upper())) for name in TYPES] == list(TYPES)


@pytest.mark.parametrize(
    "name, bits, real, is_integer, is_signed",
    [
        ("b1", 1, "b1", True, False),
        ("s4", 4, "s4", True, True),
        ("u64", 64, "u64", True, False),
        ("bf16", 16, "bf16", False, True),
        ("cf16", 32, "f16", False, True),
        ("cu8", 16, "u8", True, False),
    ],
)
def test_facts_about_types(name, bits, real, is_integer, is_signed):
    given = NumericType(name)
    assert (given.bits, given.real, given.is_complex) == (bits, NumericType(real), name != real)
    assert (given.is_integer, given.is_float, given.is_signed) == (
        is_integer,
        not is_integer,
        is_signed,
    )


@pytest.mark.parametrize(
    "name, text, value, printed",
    [
        ("f16", "0.1", 0.0999755859375, "0.1"),
        ("tf32", "2049", 2048, "2048"),
        ("f32", "-inf", float("-inf"), "-inf"),
        ("u64", "18446744073709551615", 2**64 - 1, "18446744073709551615"),
        ("cf32", "1.5+i-2", 1.5 - 2j, "1.5-2i"),
        ("cs8", "3", 3, "3+0i"),
    ],
)
def test_scalars(name, text, value, printed):
    given = NumericType(name)
    assert given.parse(text) == given.parse(printed) == value
    assert given.format(value) == printed


@pytest.mark.parametrize(
    "name, text", [("s4", "8"), ("u8", "1.5"), ("f16", "1e9"), ("f32", "1+2i"), ("s8", "x")]
)
def test_scalars_that_a_type_cannot_hold(name, text):
    with pytest.raises(ValueError, match=name):
        NumericType(name).parse(text)


def test_layouts_and_op_classes():
    spellings = "RowMajor", "n", "ColumnMajorInterleavedK4", "row_interleaved16", "TensorNHWC"
    assert list(map(Layout, spellings)) == ["row", "column", "nk4", "tk16", "nhwc"]
    assert list(map(OpClass, ("TensorOp", "SIMT", "wmma"))) == ["tensorop", "simt", "wmma"]
    assert kernel(op_class=OpClass("WmmaTensorOp")).op_class == "wmma"
