"""The `bsscore` command. Each subcommand is a module here with `add_arguments(parser)` and `run(args)`."""

import argparse
import atexit
import gc
import glob
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from bsscore import __version__
from bsscore.util.errors import Cancelled, InputError
from bsscore.util.text import to_single_line

# Only the selected subcommand's module is imported, which keeps --help fast.
COMMANDS = {
    "separate": "separate a recording into one audio file per source",
    "evaluate": "score separated sources against references",
    "methods": "list the methods, or describe one with its settings",
    "app": "open the web lab",
    "simulate": "generate scenes in simulated rooms",
    "batch": "run methods over a directory of scenes, into a CSV",
    "report": "write a LaTeX table and figures from a batch's CSV",
    "reproduce": "run the papers' experiments",
}
PATH_LIST_OPTIONS = ("inputs", "estimates", "references", "mixture", "dry", "responses")
EXIT_BAD_INPUT, EXIT_FAILURE, EXIT_INTERRUPTED = 2, 1, 130


class Parser(argparse.ArgumentParser):
    """An argument parser that raises InputError instead of exiting, and accepts negative azimuths."""

    def __init__(self, prog: str, description: str) -> None:
        super().__init__(prog=prog, description=description, allow_abbrev=False)
        # By default argparse parses -30 as a value, but -30° and -30,60 as unknown options.
        self._negative_number_matcher = re.compile(r"-[.,]?\d")

    def error(self, message: str) -> NoReturn:
        """Raise InputError with argparse's `message`."""
        raise InputError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line. Errors are printed as one line, unless $BSSCORE_DEBUG is set.

    argv: the arguments after the program name. None means `sys.argv[1:]`.
    Returns the exit status: 0, EXIT_FAILURE, EXIT_BAD_INPUT or EXIT_INTERRUPTED.
    """
    atexit.register(gc.freeze)  # skips about 0.2 s of garbage collection at exit
    try:
        _dispatch_command(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except KeyboardInterrupt, Cancelled:
        return _report_error("Interrupted.", EXIT_INTERRUPTED)
    except BrokenPipeError:  # as in `bsscore methods | head`; the flush at exit would raise again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_FAILURE
    except Exception as error:
        if os.environ.get("BSSCORE_DEBUG"):
            raise
        return _report_error(
            _format_error(error), EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILURE
        )
    return 0


def _dispatch_command(argv: Sequence[str]) -> None:
    if argv and argv[0] in COMMANDS:
        name = argv[0]
        command = import_module(f"bsscore.cli.{name}")
        parser = Parser(f"bsscore {name}", COMMANDS[name][0].upper() + COMMANDS[name][1:] + ".")
        command.add_arguments(parser)
        args = parser.parse_args(argv[1:])
        for option in PATH_LIST_OPTIONS:
            if isinstance(values := getattr(args, option, None), list):
                setattr(args, option, [path for value in values for path in _expand_wildcards(value)])
        command.run(args)
        return
    parser = Parser("bsscore", "Multichannel blind source separation.")
    parser.add_argument("--version", action="version", version=f"bsscore {__version__}")
    subparsers = parser.add_subparsers(
        title="commands", metavar="COMMAND", parser_class=argparse.ArgumentParser
    )
    for name, summary in COMMANDS.items():
        subparsers.add_parser(name, help=summary)
    parser.parse_args(argv[:1])
    parser.print_help()


def _expand_wildcards[T](value: T) -> Sequence[T | str]:
    """Expand * and ? in a path that does not exist, since Windows shells leave that to the program."""
    if not isinstance(value, str) or not re.search(r"[*?]", value) or os.path.lexists(value):
        return [value]
    return sorted(glob.glob(value.replace("[", "[[]"))) or [value]  # noqa: PTH207


def _format_error(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, MemoryError):
        return "The machine ran out of memory. Use a shorter excerpt or fewer channels."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return f"Unexpected {type(error).__name__}: {error}. Set BSSCORE_DEBUG=1 for the traceback."


def _report_error(message: str, exit_status: int) -> int:
    print(f"bsscore: {to_single_line(message)}", file=sys.stderr)
    return exit_status
