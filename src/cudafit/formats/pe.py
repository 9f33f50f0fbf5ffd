"""Windows programs and libraries: just enough to tell those with device code from those without."""

from __future__ import annotations

import struct

from cudafit.formats.source import Source

MAGIC = b"MZ"


def section_names(source: Source) -> list[bytes]:
    header = int.from_bytes(source.read(0x3C, 4), "little")
    signature, _, count, optional_size = struct.unpack("<4sHH12xH", source.read(header, 22))
    if signature != b"PE\0\0":
        return []
    table = source.read(header + 24 + optional_size, 40 * count)
    return [table[at : at + 8].rstrip(b"\0") for at in range(0, len(table), 40)]
