"""The command line. Heavy imports happen only inside the command that needs them."""

import io
import os
import sys
from importlib.util import find_spec
from typing import Any, NoReturn

import click

from evalbook import __version__
from evalbook.cli import editing, export, log, models, monitoring, pruning, questions, release, sync
from evalbook.cli.common import BAD_INPUT, UNREACHABLE, fail
from evalbook.client import Refused, Unreachable
from evalbook.errors import Problem

# These are in admin.py, which evalbook-client cannot load.
DATABASE_COMMANDS = ("serve", "token", "backup", "check", "copy")
_FILE_COMMANDS = ("log", "export", "import")

_NEEDS_THE_SERVER = "Needs the full evalbook package."
_HAS_SERVER = find_spec("evalbook.server") is not None


def _ask_for_the_server() -> NoReturn:
    fail(
        "This needs the full evalbook package, and only evalbook-client is installed. Run"
        " `pip uninstall evalbook-client`, then `pip install .` in a clone of evalbook, with Python 3.11 or"
        " later. To keep this environment's versions, install it in another one."
    )


def _database_commands() -> list[click.Command]:
    """The real commands, or else stand-ins that take any arguments and say what to install."""
    if _HAS_SERVER:
        from evalbook.cli import admin

        return list(admin.COMMANDS)
    return [
        click.Command(
            name,
            callback=_ask_for_the_server,
            help=_NEEDS_THE_SERVER,
            context_settings={"ignore_unknown_options": True, "allow_extra_args": True},
        )
        for name in DATABASE_COMMANDS
    ]


class _Commands(click.Group):
    """Turns what any command raises into a message and an exit code."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ImportError:
            # Commands load the code for files and Parquet late, and evalbook-client has none of it.
            if _HAS_SERVER:
                raise
            _ask_for_the_server()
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
    # evalbook uses the cores itself, and the threads that BLAS starts with NumPy spin while they wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


for _command in (
    *_database_commands(),
    *log.COMMANDS,
    *questions.COMMANDS,
    *monitoring.COMMANDS,
    *models.COMMANDS,
    *release.COMMANDS,
    *editing.COMMANDS,
    *pruning.COMMANDS,
    *export.COMMANDS,
    *sync.COMMANDS,
):
    if not _HAS_SERVER and _command.name in _FILE_COMMANDS:
        _command.short_help = _NEEDS_THE_SERVER
    main.add_command(_command)
