"""Fatbins: the containers in which nvcc stores a translation unit's images. See docs/formats.md."""

from __future__ import annotations

import struct
from collections.abc import Container, Iterator
from functools import cache

from cudafit.formats import cubin, ptx
from cudafit.formats.elf import Elf
from cudafit.formats.source import BytesSource, Source, require_range, require_size
from cudafit.model.code import Code, Contents, Image, Kind, Unit
from cudafit.model.errors import DamagedError
from cudafit.model.versions import Version, target

MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)
_ENTRY = struct.Struct("<HHIQIIHHIIIQQQ")
_KINDS = {1: Kind.PTX, 2: Kind.CUBIN, 8: Kind.LTO, 128: Kind.TILE}
_GROUP = 256
_LZ4, _ZSTD, _OTHER_COMPRESSION = 0x2000, 0x8000, 0x5000
_ARCH_SPECIFIC, _FAMILY_SPECIFIC = 0x100000, 0x200000
_CODE_FLAGS = _ZSTD | _ARCH_SPECIFIC | _FAMILY_SPECIFIC
_MAX_NAME = 4096


class ForeignDataError(DamagedError):
    """Something other than a container stands where one should: the data is packed, or a newer format."""


def read_units(source: Source, start: int, size: int, linked: Container[int] = ()) -> Iterator[Unit]:
    """The containers in a range. `linked` holds the file offsets of those that the device linker made."""
    require_range(source, start, size)
    position, end = start, start + size
    while position < end:
        block = source.read(position, min(4096, end - position))
        if not block[0]:
            position += len(block) - len(block.lstrip(b"\0"))
            continue
        if block[:8] != MAGIC[: len(block)]:
            raise ForeignDataError("holds device code that is packed, or in a format newer than cudafit")
        entries_size = int.from_bytes(source.read(position + 8, 8), "little")
        require_range(source, position + 16, entries_size)
        if position + 16 + entries_size > end:
            raise DamagedError("is damaged: a fatbin is larger than its section")
        yield _read_unit(source, position + 16, position + 16 + entries_size, position in linked)
        position += 16 + entries_size


def _read_unit(source: Source, position: int, end: int, device_linked: bool) -> Unit:
    images: list[Image] = []
    name = ""
    while position < end:
        fields = _ENTRY.unpack(source.read(position, _ENTRY.size))
        kind, _, header_size, stored, packed, table, minor, major, arch, name_at, name_size, flags = fields[
            :12
        ]
        if header_size < _ENTRY.size or position + header_size + stored > end or packed > stored:
            raise DamagedError("is damaged: a fatbin entry has an impossible size")
        size = fields[13] if flags & (_LZ4 | _ZSTD) else stored
        blob = _Blob(source, position + header_size, packed or stored, size, flags)
        if kind == _GROUP:
            images.extend(_read_group(source.read(position, header_size), table, blob))
        else:
            code = _code(kind, arch, major, minor, flags & _CODE_FLAGS, False)
            images.append(Image(code, size, _Unpacker(code.kind, blob, 0, size)))
        if not name and 0 < name_size <= _MAX_NAME and name_at + name_size <= header_size:
            name = source.read(position + name_at, name_size).decode(errors="replace").strip("\0 ")
        position += header_size + stored
    return Unit(tuple(images), name, device_linked)


def _read_group(header: bytes, table: int, blob: _Blob) -> Iterator[Image]:
    """`nvcc --concat` packs several images as one, and lists their headers inside its own."""
    inner = BytesSource(header)
    count = int.from_bytes(inner.read(table, 4), "little")
    position = table + 8
    for _ in range(count):
        fields = _ENTRY.unpack(inner.read(position, _ENTRY.size))
        kind, _, start, size, _, options, minor, major, arch, name_at, name_size, flags = fields[:12]
        code = _code(kind, arch, major, minor, (flags | blob.flags & _ZSTD) & _CODE_FLAGS, True)
        yield Image(code, size, _Unpacker(code.kind, blob, start, size))
        options_end = sum(struct.unpack("<II", inner.read(position + options, 8))) + 1 if options else 0
        position += -(-max(_ENTRY.size, name_at + name_size + 1, options_end) // 8) * 8


@cache
def _code(kind_number: int, arch: int, major: int, minor: int, flags: int, grouped: bool) -> Code:
    kind = _KINDS.get(kind_number, Kind.UNKNOWN)
    if kind is Kind.UNKNOWN or not 10 <= arch < 1000:
        return Code(Kind.TILE if kind is Kind.TILE else Kind.UNKNOWN)
    suffix = "a" if flags & _ARCH_SPECIFIC else "f" if flags & _FAMILY_SPECIFIC else ""
    version = Version.of(major, minor) if kind is Kind.PTX else None
    return Code(kind, target(arch, suffix), version, bool(flags & _ZSTD), grouped)


class _Blob:
    """An entry's payload, as stored."""

    __slots__ = ("flags", "offset", "size", "source", "stored")

    def __init__(self, source: Source, offset: int, stored: int, size: int, flags: int) -> None:
        self.source, self.offset, self.stored, self.size, self.flags = source, offset, stored, size, flags

    def read(self) -> bytes:
        require_size(self.size)
        data = self.source.read(self.offset, self.stored)
        if self.flags & _ZSTD:
            import zstandard

            try:
                return zstandard.ZstdDecompressor().stream_reader(data).read(self.size)
            except zstandard.ZstdError as error:
                raise DamagedError("is damaged: its device code cannot be decompressed") from error
        if self.flags & _LZ4:
            import lz4.block

            try:
                return bytes(lz4.block.decompress(data, uncompressed_size=self.size))
            except lz4.block.LZ4BlockError as error:
                raise DamagedError("is damaged: its device code cannot be decompressed") from error
        return data


class _Unpacker:
    __slots__ = ("_blob", "_contents", "_kind", "_size", "_start")

    def __init__(self, kind: Kind, blob: _Blob, start: int, size: int) -> None:
        self._kind, self._blob, self._start, self._size = kind, blob, start, size
        self._contents: Contents | None = None

    def __call__(self) -> Contents | None:
        if self._kind not in (Kind.CUBIN, Kind.PTX) or self._blob.flags & _OTHER_COMPRESSION:
            return None
        if self._contents is None:
            try:
                data = self._blob.read()[self._start : self._start + self._size]
            except OSError as error:
                raise DamagedError(f"cannot be read: {error.strerror}") from error
            if self._kind is Kind.PTX and b".target" not in data:
                raise DamagedError("is damaged: a PTX entry holds no PTX")
            self._contents = (
                ptx.read_contents(data)
                if self._kind is Kind.PTX
                else cubin.read_contents(Elf(BytesSource(data)))
            )
        return self._contents


def occurs_in(source: Source, start: int, size: int) -> bool:
    """Whether a container starts anywhere in a range. This reads all of it."""
    step, end = 1 << 22, start + size
    return any(MAGIC in source.read(at, min(step + len(MAGIC), end - at)) for at in range(start, end, step))
