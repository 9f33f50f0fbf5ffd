"""Which device code is in these files?"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Sequence

from cudafit.api.debug_info import debug_info, uneven
from cudafit.api.paths import open_path
from cudafit.api.target import PathName
from cudafit.artifacts.scan import Progress
from cudafit.machine.host import Host
from cudafit.model.code import Artifact, Kind, Member, Unit, Unreadable
from cudafit.model.errors import DamagedError
from cudafit.model.report import Counts, FileCode, Finding, InspectReport, ranked
from cudafit.rules.code_findings import no_gpu_code, unreadable_findings


def inspect(paths: Iterable[PathName], progress: Progress | None = None) -> InspectReport:
    """A folder stands for those of its files that hold device code."""
    report = InspectReport()
    for path in paths:
        artifact = open_path(path, Host(), progress)
        unreadable = list(artifact.unreadable)
        for member in artifact.members:
            try:
                files = describe(member, artifact)
                report.files += files
                report.findings += [finding for file in files for finding in uneven(file, member.binary)]
            except DamagedError as error:
                unreadable.append(Unreadable(member.name, str(error)))
        opaque = [member for member in artifact.members if member.binary.opaque]
        report.findings += unreadable_findings(artifact, unreadable)
        report.findings += [
            Finding("code-not-read", "warning", f"{member.name} {member.binary.opaque}.", undecided=True)
            for member in opaque
        ]
        if not (unreadable or opaque or any(member.binary.units for member in artifact.members)):
            report.findings.append(no_gpu_code(artifact))
    report.findings = ranked(report.findings)
    return report


def describe(member: Member, artifact: Artifact) -> list[FileCode]:
    binary = member.binary
    if not binary.units and (binary.opaque or artifact.kind != "file"):
        return []
    codes = [image.code for unit in binary.units for image in unit.images]
    ptx_versions = [code.ptx_version for code in codes if code.ptx_version]
    counts, toolkit = _counts(binary.units), binary.toolkit or binary.runtime
    debug, lacking = debug_info(binary)
    return [
        FileCode(
            _as_given(binary.path, artifact),
            binary.format,
            counts.cubin,
            counts.ptx,
            debug,
            len(binary.units),
            _counts(binary.relocatable),
            dict(Counter(code.kind.value for code in codes if code.kind not in (Kind.CUBIN, Kind.PTX))),
            str(toolkit) if toolkit else None,
            str(max(ptx_versions)) if ptx_versions else None,
            lacking,
        )
    ]


def _as_given(path: str, artifact: Artifact) -> str:
    root = os.path.join(os.path.abspath(artifact.path), "")
    return os.path.join(artifact.path, path.removeprefix(root)) if artifact.kind != "file" else path


def _counts(units: Sequence[Unit]) -> Counts:
    def of(kind: Kind) -> dict[str, int]:
        codes = (image.code for unit in units for image in unit.images)
        counted = Counter(code.target for code in codes if code.kind is kind and code.target)
        return {str(target): count for target, count in sorted(counted.items())}

    return Counts(of(Kind.CUBIN), of(Kind.PTX))
