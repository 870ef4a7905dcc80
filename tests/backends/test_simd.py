"""The vector layer under the CPU kernels, alone, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

numba = pytest.importorskip("numba")

from memmods.backends.cpu.simd import LANES, PANEL, functions, matrix, rows, vectors  # noqa: E402
from memmods.backends.cpu.simd.views import as_lanes, load, store, views  # noqa: E402

RANDOM = np.random.default_rng(0)


def run(kernel, *arrays, **numbers):
    """Call a kernel on float32 copies of the arrays, and return those."""
    arrays = [np.array(array, np.float32, order="C") for array in arrays]
    kernel(tuple((array.ctypes.data, *array.shape) for array in arrays), *numbers.values())
    return arrays


def as_rows(values):
    """The last axis padded with zeros, and cut into vectors."""
    *axes, slots = values.shape
    padded = np.zeros((*axes, vectors(slots) * LANES))
    padded[..., :slots] = values
    return padded.reshape(*axes, -1, LANES)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (functions.exp_negative, -np.geomspace(1e-6, 80, 203), np.exp),
        (functions.log, np.geomspace(1e-30, 1e30, 203), np.log),
        (functions.sigmoid, np.linspace(-120, 120, 203), lambda x: 1 / (1 + np.exp(-x))),
        (functions.tanh, np.linspace(-12, 12, 203), np.tanh),
        (functions.softplus, np.linspace(-120, 120, 203), lambda x: np.logaddexp(x, 0)),
    ],
)
def test_functions_have_float32_precision_and_keep_nan(function, x, expected):
    @numba.njit
    def apply(arrays):
        source, target = views(arrays)
        for start in range(0, len(source), LANES):
            store(target[: len(source)], start, function(load(source, start)))

    x, y = run(apply, [*x, np.nan], np.full(len(x) + 4, 7.0))
    assert_allclose(y[: len(x)], expected(x.astype(float)), rtol=1e-6, atol=2e-7)
    assert (y[len(x) :] == 7).all()  # a store stops at the end of its view


@numba.njit
def row_operations(arrays, slots):
    row, table, features, results, projected, outer = views(arrays)
    row, table, results = as_lanes(row), as_lanes(table), as_lanes(results)
    rows.roll_on(results[0], row, slots)
    rows.roll_back(results[1], row, slots)
    rows.add_scores(results[2], features, table)
    rows.project(projected, table, row)
    rows.add_outer(as_lanes(outer), features, row)
    rows.softmax(row, slots)


@pytest.mark.parametrize(("slots", "size"), [(1, 1), (7, 3), (8, 8), (9, 5), (45, 19)])
def test_row_operations_keep_their_padding_at_zero(slots, size):
    row, table, features = (RANDOM.normal(size=shape) for shape in (slots, (size, slots), size))
    inputs = as_rows(row), as_rows(table), features, as_rows(np.zeros((3, slots)))
    soft, _, _, results, projected, outer = run(
        row_operations, *inputs, features, as_rows(table), slots=slots
    )
    expected = np.stack([np.roll(row, 1), np.roll(row, -1), features @ table])
    assert_allclose(results, as_rows(expected), atol=1e-5)
    assert_allclose(projected, table @ row, atol=1e-5)
    assert_allclose(outer, as_rows(table + np.outer(features, row)), atol=1e-5)
    assert_allclose(soft, as_rows(np.exp(row) / np.exp(row).sum()), atol=1e-6)


@numba.njit
def product(arrays, transposed):
    out, base, a, weight, panels = views(arrays)
    matrix.pack(as_lanes(panels), weight, transposed)
    matrix.add_product(out, base, a, as_lanes(panels))


@pytest.mark.parametrize(("count", "inner", "columns"), [(1, 1, 1), (8, 16, 16), (141, 13, 37)])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_packed_product_adds_a_bias_row(count, inner, columns, transposed):
    bias, a, b = (RANDOM.normal(size=s) for s in ((1, columns), (count, inner), (inner, columns)))
    out, panels = np.zeros((count, columns)), np.zeros((-(-columns // PANEL), inner, 2, LANES))
    weight = b.T if transposed else b
    actual, *_ = run(product, out, bias, a, weight, panels, transposed=transposed)
    assert_allclose(actual, bias + a @ b, atol=1e-4)
