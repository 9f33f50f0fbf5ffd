"""Reads what a debug build made, to prove that a debugger can stop in it."""

from __future__ import annotations

import os
from collections.abc import Sequence

from msgspec.structs import replace

from cudafit.api import debug_info
from cudafit.api.inspect import describe
from cudafit.artifacts.scan import scan_file
from cudafit.formats.host_symbols import has_host_debug_info
from cudafit.model.debug_setup import NVCC_FLAG, DebugSetupReport
from cudafit.model.report import Finding, Remedy


def verify(products: Sequence[str], report: DebugSetupReport) -> list[Finding]:
    findings = []
    for path in products:
        artifact = scan_file(os.path.relpath(path), None)
        for member in artifact.members:
            lacking = debug_info.debug_info(member.binary, report.debug)[1]
            report.files += [replace(file, lacking_debug=lacking) for file in describe(member, artifact)]
            if lacking:
                cure = Remedy(
                    "They come ready-made, or from a command that cudafit could not edit. "
                    f"Compile them with {NVCC_FLAG[report.debug]}, and run this again."
                )
                findings.append(debug_info.missing(artifact.path, lacking, "error", [cure]))
            if not has_host_debug_info(member.binary):
                message = f"{artifact.path} has no debug information for its host code."
                cure = Remedy("Take `strip` and the linker's -s out of the build, and run this again.")
                findings.append(Finding("debug-info-missing", "error", message, remedies=[cure]))
    return findings
