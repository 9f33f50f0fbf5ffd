"""A report laid out for people, before it becomes terminal text or Markdown."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cudafit.model.report import Finding

# Control characters, the marks that reorder text, and the bytes of file names that are not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass
class Table:
    """Without a header, it is a list of labelled facts. `verdicts` colours the cells after the first."""

    rows: list[list[str]]
    header: list[str] = field(default_factory=list)
    title: str = ""
    verdicts: bool = False


@dataclass
class Page:
    """It reads: headline, `before`, plot, diff, findings, `after`, closing, command.

    `listings` has the source lines to show under a finding, by its message.
    """

    findings: list[Finding]
    before: list[Table] = field(default_factory=list)
    after: list[Table] = field(default_factory=list)
    headline: str = ""
    diff: str = ""
    closing: str = ""
    command: str = ""
    plot: list[str] = field(default_factory=list)
    listings: dict[str, list[str]] = field(default_factory=dict)


def printable(text: str) -> str:
    """Names of files, packages and kernels come from users' files, and must not steer the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
