from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import click

from cudafit.cli.options import json_option, target_options
from cudafit.cli.output import finish, scan_progress

_FOLDER = click.Path(exists=True, file_okay=False)


@click.command("fix")
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(readable=False))
@click.option("--write", is_flag=True, help="Make the changes. Without it, they are only shown.")
@click.option("--build", is_flag=True, help="Make the changes, build, and check the result.")
@click.option("--undo", is_flag=True, help="Restore the files as they were before cudafit's edits.")
@click.option("--no-cudnn", is_flag=True, help="Switch cuDNN off, and keep the GPU on.")
@click.option("--cuda-home", metavar="DIR", type=_FOLDER, help="The toolkit to build with.")
@click.option("--cudnn-home", metavar="DIR", type=_FOLDER, help="The cuDNN to build with.")
@click.option(
    "--python",
    metavar="ENV",
    help="An environment whose NVIDIA wheels may serve. The default is the active one.",
)
@target_options
@json_option
def command(
    folder: str,
    write: bool,
    build: bool,
    undo: bool,
    no_cudnn: bool,
    cuda_home: str | None,
    cudnn_home: str | None,
    python: str | None,
    as_json: bool,
    **target: Any,
) -> None:
    """Make a source tree build for your GPU.

    It knows Darknet, Caffe and MXNet, and sets the architectures and the toolkit of any other Make, CMake,
    Visual Studio or PyTorch extension project.

    \b
    Example:
      cudafit fix darknet --gpu "RTX 4090" --build
    """
    from cudafit.api import fix
    from cudafit.api.build_tools import BuildOptions
    from cudafit.api.target import TargetOptions
    from cudafit.api.undo import undo_command
    from cudafit.cli.fix_page import fix_page, undo_page

    if undo and build:
        raise click.UsageError("--undo cannot be combined with --build.")
    if no_cudnn and (cudnn_home or target["cudnn"]):
        raise click.UsageError("--no-cudnn cannot be combined with --cudnn or --cudnn-home.")
    if undo:
        undone = undo_command(Path(folder), "fix")
        finish(undone, lambda: undo_page(undone), as_json)
    targets = TargetOptions(**target)
    cuda, cudnn = (Path(os.path.abspath(home)) if home else None for home in (cuda_home, cudnn_home))
    options = BuildOptions(targets, targets.environment(python), cuda, cudnn, no_cudnn)
    with scan_progress("Building", also_in_logs=True) as progress:
        report = fix.fix(Path(folder), options, write, build, progress)
    finish(report, lambda: fix_page(report), as_json)
