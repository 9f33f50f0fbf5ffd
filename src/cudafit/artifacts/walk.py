"""Lists the files below some folders that may hold device code."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator

from cudafit.formats.binary import BINARY_NAME
from cudafit.model.code import Unreadable

Skip = Callable[[os.DirEntry[str]], bool]
# Opening every file of an environment would take longer than all the rest.
_TEXT = "c cc cfg cmake cpp cs css csv cu cuh d h hh hpp htm html in inc inl ini ipynb java jinja js json md"
_MORE_TEXT = "pem proto pxd pxi py pyi pyx rst sh svg toml ts txt typed xml yaml yml"
_DATA = "jpeg jpg mo npy npz pb pdf pkl png pt pth pyc safetensors ttf weights"
_NEVER_CODE = frozenset(f"{_TEXT} {_MORE_TEXT} {_DATA}".split())
_SKIPPED_FOLDERS = ("__pycache__", ".git", ".hg", ".svn", ".dist-info", "conda-meta")


def candidates(roots: Iterable[tuple[str, Skip | None]]) -> Iterator[str | Unreadable]:
    """Each root may come with a test for what to skip below it.

    A file is listed once, by its own name before any link's. Links to folders are followed, but never up.
    """
    seen: set[object] = set()
    for root, skip in roots:
        above = os.path.realpath(root) + os.sep
        folders, links = [root], list[str]()
        while folders or links:
            path = folders.pop() if folders else links.pop()
            if not _is_new(path, seen):
                continue
            if not os.path.isdir(path):
                yield path
                continue
            try:
                with os.scandir(path) as scan:
                    entries = sorted((e for e in scan if _may_matter(e, skip)), key=lambda entry: entry.name)
            except OSError as error:
                yield Unreadable(path, f"cannot be read: {error.strerror}")
                continue
            for entry in entries:
                if entry.is_symlink():
                    if not above.startswith(os.path.realpath(entry.path).rstrip(os.sep) + os.sep):
                        links.append(entry.path)
                elif entry.is_dir():
                    folders.append(entry.path)
                elif entry.is_file() and _is_new(entry.path, seen):
                    yield entry.path


def _may_matter(entry: os.DirEntry[str], skip: Skip | None) -> bool:
    stem, _, suffix = entry.name.rpartition(".")
    # A folder can be called llama.cpp.
    if stem and suffix in _NEVER_CODE and entry.is_file():
        return False
    return not entry.name.endswith(_SKIPPED_FOLDERS) and not (skip and skip(entry))


def _is_new(path: str, seen: set[object]) -> bool:
    try:
        status = os.stat(path)
    except OSError:
        # A broken link matters only if its name promises code.
        return BINARY_NAME.search(path) is not None
    identity = (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)
    if identity in seen:
        return False
    seen.add(identity)
    return True
