"""Recognises a file by its first bytes and lists its device code."""

from __future__ import annotations

import os
import re
import stat
import struct
from contextlib import suppress
from dataclasses import replace

from cudafit.formats import cubin, elf, fatbin, pe, ptx
from cudafit.formats.source import FileSource, Source
from cudafit.model.code import Binary, Code, Contents, Format, Image, Kind, Unit
from cudafit.model.errors import DamagedError
from cudafit.model.versions import Version

# Names that promise compiled code, so that other content is a fault and not just another file.
BINARY_NAME = re.compile(r"\.(so(\.\d+)*|o|cubin|fatbin|ptx|pyd|dll)$", re.IGNORECASE)
_ARCHIVES = {
    b"PK\x03\x04": "a zip archive, such as a wheel",
    b"!<arch>\n": "a static library",
    b"!<thin>\n": "a static library",
    b"\x1f\x8b": "a gzip archive",
    b"BZh": "a bzip2 archive",
    b"\xfd7zXZ": "an xz archive",
    b"\x28\xb5\x2f\xfd": "a zstd archive",
}
# Wheel builders rename it: libcudart-d0da41ae.so.11.0, libcudart.faf08d9a.so.13.
_RUNTIME = re.compile(r"libcudart(?:[-.][0-9a-f]{8})*\.so\.(\d{1,3}(?:\.\d{1,3})?)")
_LINKER_SCRIPT = re.compile(rb"\b(INPUT|GROUP)\s*\(")
_MODULE_LOADER = re.compile(rb"\0cu(Module|Library)Load")
_WRAPPER = struct.Struct("<IIQQ")
_DEVICE_LINKED_WRAPPER = (0x466243B1, 2)


def read_binary(path: str) -> Binary:
    """Raises DamagedError for a file that is missing, empty, truncated or unreadable."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise DamagedError("is not a regular file")
        source = FileSource(path)
        with source.opened():
            return read_source(path, source)
    except FileNotFoundError as error:
        broken_link = os.path.islink(path)
        raise DamagedError("is a link to a missing file" if broken_link else "does not exist") from error
    except OSError as error:
        raise DamagedError(f"cannot be read: {error.strerror}") from error


def _hidden_code(host: elf.Elf) -> str:
    if _MODULE_LOADER.search(host.data(".dynstr")):
        return "loads device code at run time through the driver, so the file alone does not tell"
    outside = (
        s for s in host.sections if s.type == elf.PROGBITS and re.match(r"\.(l?data|l?rodata|cask)", s.name)
    )
    if any(fatbin.occurs_in(host.source, s.offset, s.size) for s in outside):
        return "keeps device code outside the usual sections, which cudafit does not list"
    return ""


def with_hidden_code(binary: Binary) -> Binary:
    """Before a binary is said to hold no device code, its data is searched."""
    # The verdict reports damage, when it meets the same bytes.
    with suppress(DamagedError, OSError):
        if binary.search and not (binary.opaque or binary.first_with_kernels) and (reason := binary.search()):
            return replace(binary, opaque=reason, hides_code=True)
    return binary


def read_source(name: str, source: Source) -> Binary:
    """Raises DamagedError. `source` must stay readable: images are unpacked, and data searched, on demand."""
    path = name
    if not source.size:
        raise DamagedError("is empty")
    head = source.read(0, min(source.size, 4096))
    if head[:4] == elf.MAGIC[: len(head)]:
        return _read_elf(path, elf.Elf(source))
    if head[:4] == fatbin.MAGIC[: min(4, len(head))]:
        try:
            return Binary(path, "fatbin", tuple(fatbin.read_units(source, 0, source.size)))
        except fatbin.ForeignDataError as error:
            return Binary(path, "fatbin", opaque=str(error))
    if path.lower().endswith(".ptx") or ptx.looks_like_ptx(head):
        return _single_image(path, "ptx", *ptx.read_file(source.read(0, source.size)), source.size)
    if head.startswith(pe.MAGIC) and b"\0" in head:
        has_code = {b".nv_fatb", b"__nv_rel"}.intersection(pe.section_names(source))
        reason = "is a Windows binary with device code, which cudafit does not read"
        return Binary(path, "library", opaque=reason) if has_code else Binary(path, "other")
    return _read_other(path, head)


def _read_other(path: str, head: bytes) -> Binary:
    archive = next((name for magic, name in _ARCHIVES.items() if head.startswith(magic)), "")
    if archive or head[257:262] == b"ustar":
        return Binary(
            path, "archive", opaque=f"is {archive or 'a tar archive'}; unpack it and check the folder"
        )
    if head.startswith(b"version https://git-lfs"):
        raise DamagedError("is a Git LFS pointer, not the file itself; run `git lfs pull`")
    if b"\0" in head:
        return Binary(path, "other", opaque="is in a format that cudafit does not know")
    if BINARY_NAME.search(path) and not _LINKER_SCRIPT.search(head):
        raise DamagedError("holds text, not compiled code")
    return Binary(path, "other")


def _single_image(path: str, kind: Format, code: Code, contents: Contents | None, size: int) -> Binary:
    return Binary(path, kind, (Unit((Image(code, size, contents),)),))


def _read_elf(path: str, host: elf.Elf) -> Binary:
    if host.machine == elf.MACHINE_CUDA:
        target = cubin.read_target(host)
        if target is None:
            return _single_image(path, "cubin", Code(Kind.UNKNOWN), None, host.source.size)
        return _single_image(
            path, "cubin", Code(Kind.CUBIN, target), cubin.read_contents(host), host.source.size
        )
    names = {section.name for section in host.sections}
    is_program = host.type == elf.TYPE_PROGRAM or ".interp" in names
    kind: Format = "object" if host.type == elf.TYPE_OBJECT else "program" if is_program else "library"
    if not names:
        return Binary(path, kind, opaque="has no section table: it is packed, or stripped beyond reading")
    if not names & {".nv_fatbin", "__nv_relfatbin"}:
        return Binary(path, kind, search=lambda: _hidden_code(host))
    try:
        units, relocatable = _section_units(host, ".nv_fatbin"), _section_units(host, "__nv_relfatbin")
    except fatbin.ForeignDataError as error:
        return Binary(path, kind, opaque=str(error))
    if not units:
        units, relocatable = relocatable, ()
    runtime = next((Version(match[1]) for match in map(_RUNTIME.match, host.needed()) if match), None)
    return Binary(path, kind, units, relocatable, runtime, search=lambda: _hidden_code(host))


def _section_units(host: elf.Elf, name: str) -> tuple[Unit, ...]:
    units: list[Unit] = []
    for section in host.sections:
        # A file of separated debug information keeps the headers without their bytes.
        if section.name == name and section.type == elf.PROGBITS and section.size:
            linked = {address - section.address + section.offset for address in _device_linked(host)}
            found = list(fatbin.read_units(host.source, section.offset, section.size, linked))
            if not found:
                raise DamagedError(f"is damaged: its {name} section holds only zeros")
            units += found
    return tuple(units)


def _device_linked(host: elf.Elf) -> list[int]:
    """The addresses of the containers that the device linker made."""
    section = next((section for section in host.sections if section.name == ".nvFatBinSegment"), None)
    if section is None or host.type == elf.TYPE_OBJECT:
        return []
    wrappers = host.source.read(section.offset, section.size - section.size % _WRAPPER.size)
    return [
        host.pointer(section.address + index * _WRAPPER.size + 8, wrapper[2])
        for index, wrapper in enumerate(_WRAPPER.iter_unpack(wrappers))
        if wrapper[:2] == _DEVICE_LINKED_WRAPPER
    ]
