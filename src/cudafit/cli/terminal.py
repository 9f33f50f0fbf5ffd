"""Shows a page in a terminal. rich turns colour off for pipes; NO_COLOR turns off all styling."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from cudafit.cli.page import Page, Table, printable
from cudafit.model.report import Finding

_COLOURS = {
    "error": "bold red",
    "warning": "bold yellow",
    "note": "bold cyan",
    "runs": "green",
    "jit": "yellow",
    "unknown": "yellow",
    "partial": "red",
    "fails": "red",
}
# In a pipe, lines stay whole, for grep.
_PIPE_WIDTH = 10_000
_READABLE_WIDTH = 120
# A character that printable() never lets through.
_TAB = "\u200e"


def _console(stderr: bool) -> Console:
    return Console(
        stderr=stderr, highlight=False, color_system=None if os.environ.get("NO_COLOR") else "auto"
    )


def show(page: Page, stderr: bool = False) -> None:
    console = _console(stderr)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    blocks = [_wrapped(console, page.headline, style="bold")] if page.headline else []
    blocks += [_table(console, table) for table in page.before]
    blocks += [Text("\n".join(page.plot))] if page.plot else []
    blocks += [_diff(page.diff)] if page.diff else []
    blocks += [
        _finding(console, each, not _follows(each, page.findings[0]), page.listings.get(each.message, []))
        for each in page.findings
    ]
    blocks += [_table(console, table) for table in page.after]
    blocks += [_wrapped(console, page.closing, style="bold")] if page.closing else []
    if blocks:
        # rich would turn a recipe's tab into spaces.
        with console.capture() as rendered:
            console.print(Text("\n\n").join(blocks), soft_wrap=True)
        console.file.write(rendered.get().replace(_TAB, "\t"))
        console.file.flush()


def _diff(diff: str) -> Text:
    styles = {"+": "green", "-": "red", "@": "cyan"}
    lines = (line.removesuffix("\r") for line in diff.removesuffix("\n").split("\n"))
    return Text("\n").join(
        Text(_TAB.join(map(printable, line.split("\t"))), styles.get(line[:1], "")) for line in lines
    )


def _follows(finding: Finding, root: Finding) -> bool:
    """An error that the root cause's command cures too is its consequence, and takes only its own line."""
    same_cure = any(remedy.command for remedy in root.remedies) and finding.remedies == root.remedies
    return finding is not root and finding.severity == "error" and finding.code != root.code and same_cure


def _wrapped(console: Console, text: str, indent: str = "", hanging: str = "", style: str = "") -> Text:
    width = min(console.width, _READABLE_WIDTH) if console.is_terminal else _PIPE_WIDTH
    lines = textwrap.wrap(
        printable(text),
        width,
        initial_indent=indent,
        subsequent_indent=hanging,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return Text("\n".join(lines), style)


def _finding(console: Console, finding: Finding, in_full: bool, listing: list[str]) -> Text:
    label = f"{finding.severity}[{finding.code}]:"
    cured = "" if in_full else " The first error's cure covers it."
    first = _wrapped(console, f"{label} {finding.message}{cured}", hanging="  ")
    first.stylize(_COLOURS[finding.severity], 0, len(label))
    lines = [first, *(Text(f"  {printable(line)}", "bold" * line.startswith("=>")) for line in listing)]
    if in_full:
        lines += [_wrapped(console, line, "  - ", "    ", "dim") for line in finding.evidence]
        for remedy in finding.remedies:
            lines.append(_wrapped(console, remedy.text, "  > ", "    "))
            if remedy.command:
                # Never wrapped, so that it can be copied.
                lines.append(Text(f"      {printable(remedy.command)}", "bold green"))
    return Text("\n").join(lines)


def _table(console: Console, table: Table) -> Text:
    result = RichTable(
        box=box.SIMPLE_HEAD if table.header else None,
        show_header=bool(table.header),
        show_edge=False,
        pad_edge=False,
    )
    for index in range(len(table.header or table.rows[0])):
        result.add_column(Text(printable(table.header[index])) if table.header else "", overflow="fold")
    for row in table.rows:
        styles = ["" if table.header else "dim"] + [
            _COLOURS.get(cell.partition(" ")[0], "") if table.verdicts else "" for cell in row[1:]
        ]
        result.add_row(*(Text(printable(cell), style) for cell, style in zip(row, styles, strict=True)))
    lines = [Text(printable(table.title), "bold")] if table.title else []
    for segments in console.render_lines(result, pad=False):
        lines.append(Text.assemble(*((segment.text, segment.style or "") for segment in segments)))
        lines[-1].rstrip()
    return Text("\n").join(lines)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int, str], None]]:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    columns = (
        TextColumn(label),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=_console(stderr=True), transient=True) as bar:
        task = bar.add_task("")
        yield lambda done, total, name: bar.update(
            task, completed=done, total=total, description=printable(name)[:40]
        )
