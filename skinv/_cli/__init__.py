"""The ``skinv`` command.

`main` parses the arguments and runs the function of the command's name, in
`_table_commands` or `_paper_commands`. Each warning and each expected error becomes one
line on standard error, and the outcome becomes an exit status.
"""

import io
import os
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from ..exceptions import DivergenceError
from ._arguments import make_parser

# Other libraries' messages may list every value of a column. This fits on a screen.
_MOST_LETTERS = 1000
# As in shells, a signal ends the command with 128 plus its number.
_INTERRUPTED = 130
_BROKEN_PIPE = 141
_TERMINATED = 143
# What bad input can cause. Any other error is a bug, and keeps its traceback.
_EXPECTED_ERRORS = (ValueError, TypeError, OSError, ImportError, DivergenceError)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    args = make_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack some letters
        sys.stdout.reconfigure(errors="backslashreplace")
    args.verbose = sys.stderr.isatty()

    previous_handler = signal.signal(signal.SIGTERM, _exit_cleanly)
    try:
        return _run(args)
    except BrokenPipeError:
        # The reader, such as head, has had enough. Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except _EXPECTED_ERRORS as error:
        print(f"skinv: error: {_one_line(error)}", file=sys.stderr)
        if isinstance(error, OSError):  # a library's files would fail again on closing
            sys.unraisablehook = lambda _: None
        return 1
    except MemoryError:
        print("skinv: error: Out of memory. Use fewer rows.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        message = "\nskinv: interrupted."
        if args.command == "reproduce":
            message += " Run the same command to resume."
        print(message, file=sys.stderr)
        return _INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _run(args: Namespace) -> int:
    """Call the command. Print each warning once, and collect it in `args.notes`."""
    args.notes = []

    def show_as_note(message: Warning | str, *_: object) -> None:
        line = _one_line(message)
        if line not in args.notes:
            args.notes.append(line)
            print(f"skinv: note: {line}", file=sys.stderr)

    # Imported only now, so that --help needn't wait for scikit-learn or torch.
    command = getattr(import_module(args.module, __name__), args.command)
    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = show_as_note  # type: ignore[assignment]
        status = command(args)
    sys.stdout.flush()
    if status is None:  # only `check` has statuses of its own
        return 0
    return status


def _exit_cleanly(*_: object) -> NoReturn:
    """Exit by an exception, which removes an output that is half written."""
    sys.exit(_TERMINATED)


def _one_line(message: Exception | str) -> str:
    from .._core._text import printable  # not for --help, which must load no NumPy

    if isinstance(message, OSError) and message.filename:
        message = f"{message.filename}: {message.strerror}."
    text = printable(" ".join(str(message).splitlines()))
    if len(text) > _MOST_LETTERS:
        return f"{text[:_MOST_LETTERS]}..."
    return text
