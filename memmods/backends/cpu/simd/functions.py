"""Elementary functions of ``Lanes``, to float32 precision. NaN stays NaN."""

from memmods.backends.cpu.simd.lanes import (
    Lanes,
    exponent,
    fma,
    inlined,
    larger,
    power_of_two,
    where,
)


@inlined
def exp_negative(x: Lanes) -> Lanes:
    """``e ** x`` for x <= 0, as a power of two times a Taylor series in the remainder."""
    rounder = 1.5 * 2.0**23  # adding it rounds a float32 to a whole number
    n = fma(x, 1.44269504, rounder) - rounder
    r = fma(n, 2.12194440e-4, fma(n, -0.693359375, x))  # log 2, in two parts
    square = r * r
    high = fma(square, fma(r, 1 / 5040, 1 / 720), fma(r, 1 / 120, 1 / 24))
    series = fma(square, fma(square, high, fma(r, 1 / 6, 1 / 2)), r) + 1
    return where(x < -87, 0, series * power_of_two(n))


@inlined
def log(x: Lanes) -> Lanes:
    """The logarithm of a positive x, from the series of ``artanh``."""
    n = exponent(x * 1.41421356)
    near_one = x * power_of_two(0 - n)
    z = (near_one - 1) / (near_one + 1)
    square = z * z
    series = fma(square, fma(square, fma(square, fma(square, 2 / 9, 2 / 7), 2 / 5), 2 / 3), 2)
    return fma(n, 0.693147181, z * series)


@inlined
def sigmoid(x: Lanes) -> Lanes:
    small = exp_negative(where(x < 0, x, 0 - x))
    return where(x < 0, small, 1) / (1 + small)


@inlined
def tanh(x: Lanes) -> Lanes:
    return fma(2, sigmoid(x + x), -1)


@inlined
def softplus(x: Lanes) -> Lanes:
    return larger(x, 0) + log(1 + exp_negative(where(x < 0, x, 0 - x)))
