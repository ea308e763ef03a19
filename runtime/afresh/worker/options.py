"""What the magics' options have in common.

A method lists its own with IPython's `argument`. Making the parsers would slow the launch, so
`magic_arguments` is applied only in `prepare`.
"""

import argparse
import re
import shlex
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics
from IPython.core.magic_arguments import argument, magic_arguments

_BEFORE_A_COMMENT = r"""^(?:"[^"]*"|'[^']*'|[^#]|(?<=\S)#)*"""


def list_option(flag: str, metavar: str, meaning: str) -> argument:
    """It takes one word or more, and may be given again."""
    return argument(flag, nargs="+", action="extend", default=[], metavar=metavar, help=meaning)


def prepare(magics: Magics) -> None:
    """Gives each magic that has options its parser, and the help that `?` shows."""
    for method in vars(type(magics)).values():
        if hasattr(method, "decorators") and not hasattr(method, "parser"):
            magic_arguments()(method)
            method.parser.color = False  # its usage goes into errors, as plain text


def words(line: str) -> list[str]:
    """As a shell would, so that a word may be quoted. IPython would leave the quotes in it."""
    try:
        return shlex.split(re.findall(_BEFORE_A_COMMENT, line)[0])
    except ValueError as error:
        raise UsageError(f"{error} in {line}") from None


def parse(magic: Any, line: str) -> argparse.Namespace:
    prepare(magic.__self__)
    try:
        options: argparse.Namespace = magic.parser.parse_args(words(line))
    except UsageError as error:  # which is also what --help comes to
        usage = magic.parser.format_usage().partition(magic.__name__)[2]
        raise UsageError(f"{error}\nIt takes {' '.join(usage.split())}") from None
    return options
