"""Checks of single parameters, with uniform messages."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, NoReturn

import numpy as np
from sklearn.utils import check_random_state


def refuse(name: str, value: Any, expected: str) -> NoReturn:
    """Raise the error for a bad parameter."""
    raise ValueError(f"The {name!r} parameter must be {expected}. Got {value!r} instead.")


def is_auto(value: Any) -> bool:
    """Say whether a parameter is left to the library."""
    return isinstance(value, str) and value == "auto"


def check_integer(name: str, value: Any, least: int, auto: bool = False) -> None:
    """Require an integer of at least ``least``."""
    if auto and is_auto(value):
        return
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        refuse(name, value, f"an integer of at least {least}" + " or 'auto'" * auto)


def as_list(value: Any) -> list[Any]:
    """Return a parameter that is one value or several, as a list."""
    is_many = isinstance(value, list | tuple | range) or bool(getattr(value, "ndim", None))
    return list(value) if is_many else [value]


def check_sizes(name: str, value: Any, auto: bool = False) -> None:
    """Require one or more positive integers."""
    if auto and is_auto(value):
        return
    if not as_list(value):
        refuse(name, value, "one or more integers")
    for size in as_list(value):
        check_integer(name, size, 1)


def check_real(
    name: str, value: Any, *, zero: bool, below: float = math.inf, auto: bool = False
) -> None:
    """Require a number above 0, or at least 0 if ``zero``, and less than ``below``."""
    if auto and is_auto(value):
        return
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and (0 < value < below or (zero and value == 0))):
        refuse(name, value, f"a number in {'[' if zero else '('}0, {below})" + " or 'auto'" * auto)


def check_choice(name: str, value: Any, choices: Sequence[str | bool]) -> None:
    """Require one of a few strings or booleans."""
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        refuse(name, value, f"one of {list(choices)}")


def draw_seed(random_state: Any) -> int:
    """Return a seed, given any of scikit-learn's forms of ``random_state`` or a Generator."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    try:
        return int(check_random_state(random_state).randint(2**31 - 1))
    except ValueError:
        refuse("random_state", random_state, "None, an integer in [0, 2**32) or a NumPy generator")
