"""The list of commands. Each imports pandas and the rest only when it runs, so help is quick."""

from typing import Annotated

import typer

from logitkit import __version__
from logitkit.cli.fit_commands import demo, fit, path
from logitkit.cli.model_commands import evaluate, export, predict

app = typer.Typer(
    help="Logistic regression that is right or says why not.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (fit, path, predict, evaluate, export, demo):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"logitkit {__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    pass
