"""The command line: arguments in, a library call, output."""

from truepose.cli.app import main

__all__ = ["main"]
