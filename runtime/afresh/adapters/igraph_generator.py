"""Notes the random generator that igraph is given, which no call gives back."""

import functools
from typing import Any

# Among igraph's own globals, so that it crosses as they do, and is still the user's object.
NOTE = "_afresh_generator"


def install(igraph: Any) -> None:
    plain = igraph.set_random_number_generator

    @functools.wraps(plain)
    def note(generator: Any) -> None:
        plain(generator)
        setattr(igraph, NOTE, generator)

    igraph.set_random_number_generator = note
