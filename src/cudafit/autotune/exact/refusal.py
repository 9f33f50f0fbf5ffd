"""The ways in which a padded run can fail to be exact."""

from __future__ import annotations


class InexactError(RuntimeError):
    """Padding would change this model's results. `operation` names the cause, where it is known."""

    def __init__(self, message: str, operation: str = "") -> None:
        super().__init__(message)
        self.operation = operation


class InexactWarning(UserWarning):
    """Padding changes this model's results, and `allow_inexact` accepts that."""


class NoRuleError(Exception):
    """An operation is used in a way that no rule covers. The message completes a sentence about it."""

    def __init__(self, reason: str = "would mix the padding into its result") -> None:
        super().__init__(reason)


class MisfitError(Exception):
    """The rules do not hold at this input size, so the bare model must answer, or raise its own error."""


def require(condition: bool) -> None:
    if not condition:
        raise MisfitError
