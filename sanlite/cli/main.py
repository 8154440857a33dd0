"""The `sanlite` command: finds a subcommand, and turns its expected failures into one line."""

import importlib
import io
import os
import re
import sys
from typing import Any

import click

from sanlite import __version__, install
from sanlite.errors import SanliteError, redact
from sanlite.signals import stop_by_exception

# The summaries stand here so that --help imports no command, and so neither torch nor a GPU runtime.
COMMANDS = {
    "demo": "Put landmarks on the included portrait.",
    "predict": "Find landmarks in image files and folders.",
    "track": "Follow faces through a video, camera or stream.",
    "export": "Write a model as ONNX files.",
    "build": "Build TensorRT engines.",
    "eval": "Measure a model against labelled faces.",
    "bench": "Time a model by backend, precision and batch size.",
    "train": "Train a model from a recipe.",
    "calibrate": "Fit the agents' search schedules on validation faces.",
    "styles": "Write light, gray and sketch versions of a data set.",
    "doctor": "Show which backends work, and how to fix the rest.",
}
_EXTRAS = {"torch": "train", "safetensors": "train", "onnx": "onnx", "matplotlib": "eval"}
_WORD = re.compile(r"[^\s(']\S*?(?=[).']*(\s|$))")  # without the quotes or brackets round it


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"sanlite.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def main(self, *args: Any, **options: Any) -> Any:
        """Click itself ends quietly where the reader has left, as `head` does."""
        sys.stdout = sys.stdout or _ClosedOutput()  # Python has None for a stream that the shell closed
        sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
        if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
            sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may not fit the locale
        try:
            return super().main(*args, **options)
        except (SanliteError, OSError, MemoryError) as error:
            message = one_line(error)
        except ModuleNotFoundError as error:
            if error.name not in _EXTRAS:
                raise
            message = f"this command needs {error.name}; {install.cure(_EXTRAS[error.name])}"
        click.echo(f"Error: {message}", err=True)
        sys.exit(1)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with stop_by_exception():
                return super().invoke(ctx)
        except click.UsageError as error:  # click quotes what it refuses, and a URL may hold a secret
            message = _WORD.sub(lambda word: redact(word[0]), error.format_message())
            raise click.UsageError(message, error.ctx) from None


class _ClosedOutput(io.TextIOBase):
    def write(self, text: str) -> int:
        raise SanliteError("standard output is closed")


def one_line(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, OSError) and error.strerror:
        name = error.filename2 or error.filename  # a rename's second name is the one that the user gave
        return f"{redact(name)}: {error.strerror}" if name else error.strerror
    return " ".join(line.strip() for line in str(error).splitlines())


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="sanlite")
def main() -> None:
    """Fast facial landmarks for photos and video."""
