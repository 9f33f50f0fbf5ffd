"""Fuzzes the readers of ELF, PE, COFF, static libraries, fatbins, cubins and PTX, and the verdict after them.

Usage: python fuzz/binaries.py CORPUS_FOLDER -max_total_time=60 -timeout=10 -rss_limit_mb=2048
Seed the folder with a few small files: their first bytes decide which reader runs.
"""

import sys
from contextlib import suppress

import atheris

with atheris.instrument_imports(include=["cudafit.formats", "cudafit.rules", "cudafit.model.code"]):
    from cudafit.api.target import TargetOptions
    from cudafit.formats.binary import read_source, with_hidden_code
    from cudafit.formats.source import BytesSource
    from cudafit.model.code import Artifact, Member
    from cudafit.model.errors import DamagedError
    from cudafit.rules.assessment import assess
    from cudafit.rules.code_findings import findings_for

(DEVICE,) = TargetOptions("H100", "580", None, None, None).machines()[0].devices


def exercise(data):
    """Only reading and unpacking may raise, and only DamagedError."""
    try:
        binary = with_hidden_code(read_source("sample", BytesSource(data)))
    except DamagedError:
        return
    findings_for(assess(Artifact("sample", "file", members=[Member(binary, "sample")]), DEVICE))
    with suppress(DamagedError):
        for unit in (*binary.units, *binary.relocatable, *binary.embedded.units):
            for image in unit.images:
                image.unpack()


atheris.Setup(sys.argv, exercise)
atheris.Fuzz()
