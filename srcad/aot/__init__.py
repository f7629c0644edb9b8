"""Ahead-of-time compilation: gradient modules that run without srcad."""

from srcad.errors import SrcadError


class CommandError(SrcadError):
    """The command cannot do what was asked. The message is all that the user needs to see."""
