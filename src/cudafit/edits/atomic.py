"""Writes a file so that a crash or a full disk leaves the old content or the new, never a mix."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from cudafit.model.errors import InputError


def write_atomically(path: Path, data: bytes) -> None:
    """Writes through a link, and keeps the permissions of a file that it replaces."""
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".cudafit-{os.urandom(6).hex()}.tmp")
    try:
        try:
            with open(temporary, "xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            os.replace(temporary, target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}") from error
