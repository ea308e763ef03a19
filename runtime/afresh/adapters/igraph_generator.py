"""Notes the random generator that igraph is given, which no call gives back."""

from typing import Any

from afresh.adapters import listening

# Among igraph's own globals, so that it crosses as they do, and is still the user's object.
NOTE = "_afresh_generator"


def install(igraph: Any) -> None:
    def note(_: None, generator: Any) -> None:
        setattr(igraph, NOTE, generator)

    listening.after(igraph, "set_random_number_generator", note)
