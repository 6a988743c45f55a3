"""The `corten` command. Only the commands that run a model import numpy."""

import sys

import click

from .. import Error, __version__
from .._text import printable
from .bench import bench
from .cache import cache
from .doctor import doctor
from .dot import dot
from .info import info
from .profile import profile
from .run import run


@click.group(
    commands=[info, run, profile, bench, dot, doctor, cache],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="corten")
def commands() -> None:
    """Look inside ONNX models, run them and time them. A MODEL is a path or a URL."""


def main() -> None:
    """Run the command line. A failure is one line on standard error, and a status other than 0."""
    try:
        status = commands.main(
            prog_name="corten", standalone_mode=False, args=sys.argv[1:] or ["-h"]
        )
    except click.Abort:
        sys.exit(130)
    except (click.ClickException, Error, OSError, MemoryError) as error:
        is_usage = isinstance(error, click.ClickException)
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        print("corten:", printable(" ".join(message.split())), file=sys.stderr)
        sys.exit(2 if is_usage else 1)
    sys.exit(status or 0)
