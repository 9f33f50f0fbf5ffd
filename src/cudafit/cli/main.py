"""The entry point. Each command imports what it needs only when it runs, to keep start-up short."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import click

from cudafit.cli import autotune, check, debug, doctor, explain, fix, flags, gpus, inspect, run, snapshot
from cudafit.model.errors import InputError

_INTERRUPTED = 130


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="cudafit")
def cli() -> None:
    """Get CUDA code to build and run on the GPU that you have.

    Without a command, cudafit runs doctor.

    \b
    Example:
      cudafit doctor --python .venv --gpu "GTX 1080"
    """


for _module in (doctor, gpus, flags, inspect, check, fix, explain, run, debug, autotune, snapshot):
    cli.add_command(_module.command)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    words = list(sys.argv[1:] if arguments is None else arguments)
    if not words or (words[0].startswith("-") and words[0] not in ("-h", "--help", "--version")):
        words.insert(0, "doctor")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(cli.main(words, "cudafit", standalone_mode=False))
    except click.UsageError as error:
        _refuse(
            error.format_message(),
            "--json" in words,
            f"Try `{error.ctx.command_path if error.ctx else 'cudafit'} --help`.",
        )
    except InputError as error:
        _refuse(str(error), "--json" in words)
    except OSError as error:
        # Else Python tries the same failed write again as it exits.
        with suppress(OSError, ValueError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        _refuse(f"{error.filename or 'The output'} failed: {error.strerror}.", as_json=False)
    except click.Abort:
        sys.exit(_INTERRUPTED)


def _refuse(message: str, as_json: bool, hint: str = "") -> NoReturn:
    from cudafit.cli.output import print_json
    from cudafit.cli.page import printable
    from cudafit.model.report import BAD_INPUT, Finding, Report

    click.echo("\n".join(map(printable, f"error: {message}\n{hint}".strip().split("\n"))), err=True)
    if as_json:
        print_json(Report(findings=[Finding(BAD_INPUT, "error", message)]))
    sys.exit(2)
