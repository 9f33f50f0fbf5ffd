import click

from cudafit.cli.autotune import off, plan, watch, why


@click.group("autotune")
def command() -> None:
    """End the cost of varying input sizes.

    \b
    Example:
      cudafit autotune why model/
    """


for _module in (why, off, plan, watch):
    command.add_command(_module.command)
