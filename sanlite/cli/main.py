"""The `sanlite` command: finds a subcommand, and turns its expected failures into one line."""

import importlib
import io
import sys
from typing import Any

import click

import sanlite
from sanlite import install
from sanlite.cli.signals import stop_by_exception
from sanlite.errors import SanliteError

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

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
            sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may not fit the locale
        try:
            with stop_by_exception():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # the reader left, as `head` does; click ends quietly
        except (SanliteError, OSError) as error:
            raise click.ClickException(one_line(error)) from error
        except MemoryError as error:
            raise click.ClickException("out of memory") from error
        except ModuleNotFoundError as error:
            if error.name not in _EXTRAS:
                raise
            cure = install.cure(_EXTRAS[error.name])
            raise click.ClickException(f"this command needs {error.name}; {cure}") from error


def one_line(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        name = error.filename2 or error.filename  # a rename's second name is the one that the user gave
        return f"{name}: {error.strerror}" if name else error.strerror
    return " ".join(line.strip() for line in str(error).splitlines())


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(sanlite.__version__, prog_name="sanlite")
def main() -> None:
    """Fast facial landmarks for photos and video."""
