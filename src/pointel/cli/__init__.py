"""The `pointel` command."""

import gc
import os
import sys

from cyclopts import CycloptsError

# Importing these adds their commands.
from pointel.cli import demo, inference, inspection, labelling, searching, sharing, training  # noqa: F401
from pointel.cli.app import app
from pointel.errors import PointelError
from pointel.utils.allocator import keeping_freed_memory
from pointel.utils.logging import fail
from pointel.wording import command_line


def main() -> None:
    # At the usual 10, full sweeps of what torch and Numba import take a seventh of a short command.
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    try:
        with command_line(), keeping_freed_memory:
            app(sys.argv[1:], exit_on_error=False, print_error=False)
    except CycloptsError as error:
        from pydantic import ValidationError

        from pointel.config import explain

        cause = error.__cause__
        fail(explain(cause) if isinstance(cause, ValidationError) else str(error))
        sys.exit(2)
    except PointelError as error:
        fail(str(error))
        sys.exit(1)
    except BrokenPipeError:  # as in `pointel predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:  # the machine's state, such as a full disk under a library's cache
        fail(str(error))
        sys.exit(1)
    finally:
        gc.freeze()  # spares the exit a sweep of all torch's objects
