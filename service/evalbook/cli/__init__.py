"""The command line. Heavy imports happen only inside the command that needs them."""

import io
import sys
from typing import Any

import click

from evalbook import __version__
from evalbook.cli import admin, log, reading, transfer
from evalbook.cli.common import BAD_INPUT, UNREACHABLE, fail
from evalbook.client import Refused, Unreachable
from evalbook.errors import Problem


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Unreachable as error:
            fail(str(error), UNREACHABLE)
        except Problem as problem:
            fail(problem.detail, UNREACHABLE if problem.status == 503 else BAD_INPUT)
        except BrokenPipeError:
            raise
        except (Refused, OSError) as error:
            fail(str(error), BAD_INPUT)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="evalbook")
def main() -> None:
    """Keep regression evaluations, and tell whether b is really better than a."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


for _module in (admin, log, reading, transfer):
    for _command in _module.COMMANDS:
        main.add_command(_command)
