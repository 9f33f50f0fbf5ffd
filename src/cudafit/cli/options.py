"""The options that commands share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
markdown_option = click.option(
    "--markdown", "as_markdown", is_flag=True, help="Print a report to paste into a bug."
)
paths_argument = click.argument(
    "paths", nargs=-1, required=True, metavar="PATH...", type=click.Path(readable=False)
)


def _gpu_names(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    """Without spaces, which the shell would split."""
    from cudafit.knowledge.gpu_names import compact_names
    from cudafit.knowledge.tables import Knowledge

    return [name for name in compact_names(Knowledge()) if name.startswith(typed.lower())]


_TARGET_OPTIONS = (
    click.option(
        "--gpu",
        multiple=True,
        shell_complete=_gpu_names,
        help='A name ("RTX 4090"), a capability (8.9) or a PCI id. Repeatable.',
    ),
    click.option(
        "--driver", metavar="VERSION", help="The driver to assume. With --gpu, the default is its newest."
    ),
    click.option("--cuda", metavar="VERSION", help="The CUDA toolkit to assume; it need not be installed."),
    click.option("--cudnn", metavar="VERSION", help="The cuDNN to assume; it need not be installed."),
    click.option(
        "--snapshot",
        multiple=True,
        type=click.Path(readable=False),
        help="Judge a saved machine, or a folder of them, instead of this one. Repeatable.",
    ),
)


def target_options(command: F) -> F:
    for option in reversed(_TARGET_OPTIONS):
        command = option(command)
    return command
