"""The one exception for errors that the user can mend."""

from pointel.wording import for_caller


class PointelError(Exception):
    """A file, a setting or an input cannot be used.

    The message names the file or setting, the cause and, where there is one, the remedy. It names
    settings as keywords in Python, and as flags on the command line.

    Args:
        message: The text, with any setting written as its flag.
    """

    def __init__(self, message: object = "") -> None:
        super().__init__(for_caller(str(message)))
