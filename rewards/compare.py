"""Decides whether a program's output is the expected one."""

import math
import re

# A hair over 1e-6, since 0.333334 - 0.333333 is too in binary.
ABSOLUTE_TOLERANCE = 1.000001e-6
# For values so large that rounding errors exceed the absolute tolerance.
RELATIVE_TOLERANCE = 1e-9

_NUMBER = re.compile(rb"[-+]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+")
# A point or a signed exponent: "12e34" is as likely to be a hash as a number.
_DECIMAL_MARK = re.compile(rb"\.|[eE][-+]")
_WHOLE_DECIMAL = re.compile(rb"(?:-(?=0\.))?+(-?+\d++)\.0++")


def outputs_match(expected: bytes, actual: bytes) -> bool:
    wanted = expected.split()
    given = actual.split(maxsplit=len(wanted))  # A flood of words costs no more than the right number.
    return len(given) == len(wanted) and (given == wanted or all(map(_words_match, wanted, given)))


def _words_match(expected: bytes, actual: bytes) -> bool:
    if expected == actual:
        return True
    if not (_NUMBER.fullmatch(expected) and _NUMBER.fullmatch(actual)):
        return False
    if _DECIMAL_MARK.search(expected):
        wanted = float(expected)
        close = math.isclose(wanted, float(actual), rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE)
        return close and math.isfinite(wanted)
    # Integers are compared as text, because "0011" may be a string of bits. "3.0" is still exactly 3.
    whole = _WHOLE_DECIMAL.fullmatch(actual)
    return whole is not None and whole[1] == expected
