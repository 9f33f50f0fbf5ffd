"""From a path or a Python environment to the binaries in it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from cudafit.artifacts.ownership import Owners
from cudafit.artifacts.walk import candidates
from cudafit.formats.binary import BINARY_NAME, read_binary, with_hidden_code
from cudafit.model.code import Artifact, Binary, Member, Unreadable
from cudafit.model.environment import Environment
from cudafit.model.errors import DamagedError

# Called with the number of files read, their total and the next one's name.
Progress = Callable[[int, int, str], None]
_ARCHIVE_SUFFIXES = (".whl", ".conda", ".a", ".lib")


def scan_file(path: str, environment: Environment | None) -> Artifact:
    artifact = Artifact(path, "file", environment)
    try:
        package = Owners(environment).of(os.path.abspath(path)) if environment else None
        artifact.members.append(Member(read_binary(path), path, package))
    except DamagedError as error:
        artifact.unreadable.append(Unreadable(path, str(error)))
    return _with_hidden_code(artifact)


def scan_folder(path: str, environment: Environment | None, progress: Progress | None = None) -> Artifact:
    """`environment` is the one that the folder lies in, if any."""
    try:
        os.scandir(path).close()
    except OSError as error:
        return Artifact(path, "file", unreadable=[Unreadable(path, f"cannot be read: {error.strerror}")])
    root = os.path.abspath(path)
    artifact = Artifact(path, "folder", environment)
    _add_members(
        artifact,
        candidates([(root, None)]),
        root,
        Owners(environment) if environment else None,
        progress,
    )
    return _with_hidden_code(artifact)


def scan_environment(
    path: str, environment: Environment, progress: Progress | None = None, whole_prefix: bool = False
) -> Artifact:
    """A system's /usr/lib is not part of its Python, but conda's and a venv's programs and libraries are."""
    artifact, owners = Artifact(path, "environment", environment), Owners(environment)
    whole = (
        whole_prefix or environment.conda or os.path.exists(os.path.join(environment.prefix, "pyvenv.cfg"))
    )
    installed = [
        site
        for site in environment.sites
        if site.endswith(("-packages", ".egg")) or site == environment.prefix
    ]
    projects = [site for site in environment.sites if site not in installed]
    projects += [package.origin for package in environment.packages.values() if package.editable]
    walks = [
        *((site, None) for site in installed),
        *((project, _is_not_imported) for project in projects),
        *([(environment.prefix, _is_outside_environment)] if whole else []),
    ]
    _add_members(artifact, [*candidates(walks), *owners.missing()], environment.prefix, owners, progress)
    return artifact


def _is_outside_environment(entry: os.DirEntry[str]) -> bool:
    """conda keeps other environments and its package cache under the base environment."""
    return entry.name in ("envs", "pkgs", "include")


def _is_not_imported(entry: os.DirEntry[str]) -> bool:
    """A project under development also holds stale copies of its extensions, and other environments."""
    markers = (os.path.join(entry.path, name) for name in ("pyvenv.cfg", "conda-meta"))
    return entry.name == "build" or entry.name.startswith(".") or any(map(os.path.exists, markers))


def _add_members(
    artifact: Artifact,
    found: Iterable[str | Unreadable],
    root: str,
    owners: Owners | None,
    progress: Progress | None,
) -> None:
    def name_of(path: str) -> str:
        site = owners.site_of(path) if owners and artifact.kind == "environment" else None
        base = site or root
        return Path(path).relative_to(base).as_posix() if Path(path).is_relative_to(base) else path

    paths = list(found)
    for index, path in enumerate(paths):
        if isinstance(path, Unreadable):
            artifact.unreadable.append(Unreadable(name_of(path.name), path.reason))
            continue
        if progress:
            progress(index, len(paths), os.path.basename(path))
        try:
            binary = read_binary(path)
        except DamagedError as error:
            if _should_be_readable(path, artifact):
                artifact.unreadable.append(Unreadable(name_of(path), str(error)))
            continue
        if _matters(binary, artifact):
            has_code = binary.units or binary.opaque
            artifact.members.append(
                Member(binary, name_of(path), owners.of(path) if owners and has_code else None)
            )
    artifact.members.sort(key=lambda member: member.name)


def _should_be_readable(path: str, artifact: Artifact) -> bool:
    """An empty marker file or a pipe is no fault. An empty library, or a cut or locked program, is."""
    if not os.path.exists(path):
        # conda leaves links to libraries of packages that are not installed.
        return not (artifact.kind == "environment" and os.path.islink(path))
    if BINARY_NAME.search(path):
        return True
    return (
        artifact.kind == "folder"
        and os.path.isfile(path)
        and (os.path.getsize(path) > 3 or _is_executable(path))
    )


def _is_executable(path: str) -> bool:
    return os.name == "posix" and bool(os.stat(path).st_mode & 0o111) and "." not in os.path.basename(path)


def _matters(binary: Binary, artifact: Artifact) -> bool:
    if binary.format == "archive":
        return artifact.kind == "folder" and binary.path.endswith(_ARCHIVE_SUFFIXES)
    if binary.format == "other":
        return bool(binary.opaque and BINARY_NAME.search(binary.path))
    tag = re.search(r"\.cpython-(3)(\d+)", os.path.basename(binary.path))
    python = artifact.environment.version if artifact.kind == "environment" and artifact.environment else None
    if tag and python and (int(tag[1]), int(tag[2])) != (python.major, python.minor):
        return False
    # An environment's objects are left over from builds, like extensions for another Python.
    return artifact.kind == "folder" or (binary.format != "object" and bool(binary.units or binary.opaque))


def _with_hidden_code(artifact: Artifact) -> Artifact:
    artifact.members = [
        member._replace(binary=with_hidden_code(member.binary)) for member in artifact.members
    ]
    return artifact
