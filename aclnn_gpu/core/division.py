"""Division by a constant, as a multiplication."""


def multiplier_and_shift(divisor: int, bits: int) -> tuple[int, int]:
    """(m, s) such that n // divisor == (high_half(n * m) + n) >> s in unsigned `bits`-bit arithmetic.

    Holds for 0 <= n <= 2**(bits-1) and 1 <= divisor <= 2**(bits-1) (Granlund and Montgomery, 1994).
    """
    shift = (divisor - 1).bit_length()
    return ((2**shift - divisor) << bits) // divisor + 1, shift


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple
