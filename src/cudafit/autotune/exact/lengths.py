"""Sides of padded tensors, which know the length that the bare model would have seen.

A ledger records how each one follows from the input's size, and each decision that rested on one. So a run
that was recorded at one size can tell whether it holds at another, and what the lengths are there.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from cudafit.autotune.exact.nested import mapped

Size = tuple[int, int]
# The right operands that leave a number as it is.
_NEUTRAL: dict[Callable[..., Any], int] = {
    operator.add: 0,
    operator.sub: 0,
    operator.mul: 1,
    operator.floordiv: 1,
}


class Length(int):
    """As an int it is the padded length, for PyTorch. Comparisons and conversions use the true one."""

    ledger: Ledger
    step: int
    padded: int

    __hash__ = int.__hash__

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (self.padded,)


def padded(value: Any) -> Any:
    return value.padded if isinstance(value, Length) else value


def product(sides: Sequence[int]) -> int:
    """Keeps a single side as it is, so that equal sides stay recognisable."""
    return math.prod(sides[1:], start=sides[0]) if sides else 1


class Ledger:
    def __init__(self, size: Size, bucket: Size) -> None:
        self.is_open = True
        self.values: list[Any] = list(size)
        self._steps: dict[tuple[Callable[..., Any], tuple[tuple[bool, int], ...]], int] = {}
        self._decisions: dict[int, Any] = {}
        self.height, self.width = (self._length(step, side) for step, side in enumerate(bucket))

    def owns(self, value: object) -> bool:
        return isinstance(value, Length) and value.ledger is self

    def derive(self, function: Callable[..., int], *operands: int) -> int:
        """`function` of the operands, as a length that stays tracked."""
        plain = [padded(each) for each in operands]
        if not self.owns(operands[-1]) and _NEUTRAL.get(function) == plain[-1]:
            return operands[0]
        if not any(map(self.owns, operands)):
            return function(*plain)
        try:
            result = function(*plain)
        except ZeroDivisionError:
            return function(*map(self.pin, operands))
        return self._length(self._record(function, operands), result)

    def decide(self, function: Callable[..., Any], *operands: int) -> Any:
        """`function` of the true values. The run then holds only at sizes with the same answer."""
        step = self._record(function, operands)
        self._decisions[step] = self.values[step]
        return self.values[step]

    def pin(self, value: Any) -> Any:
        """The true value of a length that leaves our sight."""
        return self.decide(operator.pos, value) if self.owns(value) else padded(value)

    def values_at(self, size: Size) -> list[Any] | None:
        """None if the model would have decided otherwise at that size."""
        values: list[Any] = list(size)
        for function, operands in self._steps:
            try:
                value = function(*(values[each] if is_step else each for is_step, each in operands))
            except ZeroDivisionError:
                return None
            if self._decisions.get(len(values), value) != value:
                return None
            values.append(value)
        return values

    def resolved(self, nested: Any, values: Sequence[Any]) -> Any:
        return mapped(nested, lambda each: values[each.step] if self.owns(each) else each)

    def _record(self, function: Callable[..., Any], operands: Sequence[Any]) -> int:
        key = function, tuple((True, o.step) if self.owns(o) else (False, padded(o)) for o in operands)
        if key not in self._steps:
            value = function(*(self.values[each] if is_step else each for is_step, each in key[1]))
            self._steps[key] = len(self.values)
            self.values.append(value)
        return self._steps[key]

    def _length(self, step: int, padded_length: int) -> Length:
        length = Length(padded_length)
        length.ledger, length.step, length.padded = self, step, padded_length
        return length


def _method(function: Callable[..., Any], kind: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Length, *others: Any) -> Any:
        if not all(isinstance(each, (int, float)) for each in others):
            return NotImplemented
        operands = (*others, self) if reflected else (self, *others)
        # One that a hook kept from an earlier run is a plain number again.
        if not all(each.ledger.is_open for each in operands if isinstance(each, Length)):
            return function(*map(padded, operands))
        if kind == "decide":
            return self.ledger.decide(function, *operands)
        if kind == "derive" and all(isinstance(each, int) for each in others):
            return self.ledger.derive(function, *operands)
        return function(*map(self.ledger.pin, operands))

    return method


def _define_operators() -> None:
    for kind, names in {
        "derive": "add sub mul floordiv mod neg abs",
        "decide": "eq ne lt le gt ge",
        "pin": "truediv pow lshift rshift and or xor",
    }.items():
        for name in names.split():
            function = getattr(operator, f"__{name}__")
            setattr(Length, f"__{name}__", _method(function, kind))
            if hasattr(int, f"__r{name}__"):
                setattr(Length, f"__r{name}__", _method(function, kind, reflected=True))
    conversions: dict[str, Callable[..., Any]] = {
        "int": int,
        "float": float,
        "divmod": divmod,
        "round": round,
        "ceil": math.ceil,
        "floor": math.floor,
    }
    for name, function in conversions.items():
        setattr(Length, f"__{name}__", _method(function, "pin"))
    setattr(Length, "__bool__", _method(bool, "decide"))  # noqa: B010


_define_operators()
