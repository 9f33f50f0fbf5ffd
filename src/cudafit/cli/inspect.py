from __future__ import annotations

from typing import TYPE_CHECKING

import click

from cudafit.cli.options import json_option, paths_argument
from cudafit.cli.output import finish, scan_progress
from cudafit.cli.page import Page, Table

if TYPE_CHECKING:
    from cudafit.model.report import FileCode

DEBUG_LEVELS = {"full": "full (-G)", "lines": "lines (-lineinfo)", "none": "none"}


@click.command("inspect")
@paths_argument
@json_option
def command(paths: tuple[str, ...], as_json: bool) -> None:
    """List the device code in programs, libraries, objects, cubins and PTX.

    \b
    Example:
      cudafit inspect ./darknet libcaffe.so
    """
    from cudafit.api.inspect import inspect

    with scan_progress() as progress:
        report = inspect(paths, progress)
    finish(
        report, lambda: Page(report.findings, [_table(file) for file in report.files if file.units]), as_json
    )


def _table(file: FileCode) -> Table:
    from cudafit.api.debug_info import MOST_NAMED, unit_name
    from cudafit.rules.wording import listed

    rows = [
        ["Machine code", _counts(file.cubin)],
        [f"PTX {file.ptx_version or ''}".strip(), _counts(file.ptx)],
    ]
    if file.relocatable.cubin or file.relocatable.ptx:
        rows += [
            ["Relocatable code", _counts(file.relocatable.cubin)],
            ["Relocatable PTX", _counts(file.relocatable.ptx)],
        ]
    if file.other:
        rows.append(["Other code", _counts(file.other)])
    rows.append(["Translation units", str(file.units)])
    if file.toolkit:
        rows.append(["Built with", f"CUDA {file.toolkit}"])
    rows.append(["Debug information", DEBUG_LEVELS[file.debug]])
    if file.lacking_debug:
        names = [unit_name(unit) for unit in file.lacking_debug]
        rows.append(
            ["Units that lack it", listed([*names[:3], "others"] if len(names) >= MOST_NAMED else names)]
        )
    return Table(rows, title=f"{file.path} ({file.format})")


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} x{count}" for name, count in counts.items()) or "none"
