from __future__ import annotations

from typing import Any

import click

from cudafit.cli.options import json_option, markdown_option, paths_argument, target_options
from cudafit.cli.output import finish, scan_progress


@click.command("check")
@paths_argument
@target_options
@json_option
@markdown_option
def command(paths: tuple[str, ...], as_json: bool, as_markdown: bool, **target: Any) -> None:
    """Say whether programs, libraries, folders or environments will run.

    \b
    Example:
      cudafit check ./darknet .venv --gpu T4 --gpu "RTX 5090"
    """
    from cudafit.api.check import check
    from cudafit.cli.page import Page
    from cudafit.cli.verdict_tables import verdict_tables

    with scan_progress() as progress:
        report = check(paths, progress=progress, **target)
    finish(report, lambda: Page(report.findings, verdict_tables(report.verdicts)), as_json, as_markdown)
