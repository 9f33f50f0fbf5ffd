"""Snapshots on disk."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from cudafit.edits.atomic import write_atomically
from cudafit.model.errors import InputError
from cudafit.model.machine import SNAPSHOT_VERSION, Snapshot
from cudafit.model.versions import decode_version

MAX_BYTES = 16 << 20


def encode(snapshot: Snapshot) -> str:
    return json.dumps(msgspec.to_builtins(snapshot, enc_hook=str), indent=2) + "\n"


def save(snapshot: Snapshot, path: Path) -> None:
    """Replaces an older snapshot or an empty file, and nothing else."""
    if os.path.exists(path) and not (path.is_file() and path.stat().st_size == 0):
        try:
            load(path)
        except InputError as error:
            raise InputError(f"{path} exists and is not a snapshot, so it is left alone.") from error
    write_atomically(path, encode(snapshot).encode())


def load_all(paths: Iterable[str | os.PathLike[str]]) -> dict[str, Snapshot]:
    """Keyed by the file's name without its suffix, or by its path where two names are the same."""
    files = list(dict.fromkeys(file for path in paths for file in _files(Path(path))))
    distinct = len({file.stem for file in files}) == len(files)
    return {file.stem if distinct else str(file): load(file) for file in files}


def _files(path: Path) -> list[Path]:
    if not os.path.isdir(path):
        return [path]
    try:
        files = [file for file in path.iterdir() if file.suffix.lower() == ".json" and file.name[0] != "."]
    except OSError as error:
        raise InputError(f"The folder {path} cannot be read: {error.strerror}.") from error
    if not files:
        raise InputError(f"The folder {path} holds no snapshot: no file in it ends in .json.")
    return sorted(files)


def load(path: Path) -> Snapshot:
    document = _document(path)
    if not isinstance(document, dict) or document.get("format") != "cudafit-snapshot":
        raise InputError(f"{path} is not a snapshot. Make one with `cudafit snapshot -o FILE`.")
    version = document.get("schema")
    if isinstance(version, int) and version > SNAPSHOT_VERSION:
        raise InputError(f"The snapshot {path} has format {version}, which needs a newer cudafit.")
    try:
        return msgspec.convert(document, Snapshot, dec_hook=decode_version)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"The snapshot {path} is damaged: {error}.") from error


def _document(path: Path) -> object:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"The snapshot {path} is not a regular file.")
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError as error:
        raise InputError(f"The snapshot {path} does not exist.") from error
    except OSError as error:
        raise InputError(f"The snapshot {path} cannot be read: {error.strerror}.") from error
    if not data.strip() or len(data) > MAX_BYTES:
        raise InputError(f"The snapshot {path} is {'over the limit of 16 MiB' if data.strip() else 'empty'}.")
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The snapshot {path} is truncated or not JSON: {error}.") from error
