from __future__ import annotations

import click

from cudafit.cli.debug import profile, run, setup


@click.group("debug")
def command() -> None:
    """Step through kernels, find the line that crashed, and see which kernels take the time.

    \b
    Example:
      cudafit debug setup . --build -- ./darknet detect cfg/yolov3.cfg yolov3.weights data/dog.jpg
    """


for _module in (setup, run, profile):
    command.add_command(_module.command)
