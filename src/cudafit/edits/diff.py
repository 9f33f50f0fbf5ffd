"""Changes as unified diffs."""

from __future__ import annotations

import codecs
import re
from difflib import unified_diff


def unified(before: bytes, after: bytes, old_name: str, new_name: str) -> str:
    lines = unified_diff(_lines(before), _lines(after), old_name, new_name)
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )


def _lines(data: bytes) -> list[str]:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return re.findall(r"[^\n]*\n|[^\n]+", data.decode("utf-16" if wide else "utf-8", errors="replace"))
