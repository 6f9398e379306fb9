"""The ``skinv`` command."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from ..exceptions import DivergenceError
from ._arguments import make_parser

# Other libraries' messages may list every value of a column.
_MOST_LETTERS = 1000


def main(argv: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    args.verbose, args.notes = sys.stderr.isatty(), []

    def note(message: Any, *_: Any) -> None:
        if (line := _one_line(message)) not in args.notes:
            args.notes.append(line)
            print(f"skinv: note: {line}", file=sys.stderr)

    # An exit, unlike the signal's own death, removes an output that is half written.
    usual = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        # Imported only now, so that --help needn't wait for scikit-learn or torch.
        command = getattr(import_module(args.module, __name__), args.command)
        with warnings.catch_warnings(action="always", category=UserWarning):
            warnings.showwarning = note  # type: ignore[assignment]
            status = command(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as head, has had enough. Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, TypeError, OSError, ImportError, DivergenceError) as error:
        print(f"skinv: error: {_one_line(error)}", file=sys.stderr)
        if isinstance(error, OSError):  # a library's files would fail again on closing
            sys.unraisablehook = lambda _: None
        return 1
    except MemoryError:
        print("skinv: error: Out of memory. Use fewer rows.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        hint = " Run the same command to resume." if args.command == "reproduce" else ""
        print(f"\nskinv: interrupted.{hint}", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, usual)
    return status or 0


def _one_line(message: Any) -> str:
    from .._core._text import printable

    if isinstance(message, OSError) and message.filename:
        message = f"{message.filename}: {message.strerror}."
    text = printable(" ".join(str(message).splitlines()))
    return text if len(text) <= _MOST_LETTERS else f"{text[:_MOST_LETTERS]}..."
