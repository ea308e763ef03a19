"""igraph. Its native library holds the random generator that it draws from."""

import random

import igraph

from afresh.adapters.igraph_generator import NOTE
from afresh.plugins.api import Renewing


class IGraph(Renewing):
    module = "igraph"

    def revived(self) -> None:
        """None chooses its C generator. That cannot be seeded, so any stream will do for it but
        the host's, which each context would draw again."""
        if NOTE in vars(igraph):
            chosen = vars(igraph)[NOTE]
            igraph.set_random_number_generator(random.Random() if chosen is None else chosen)
            setattr(igraph, NOTE, chosen)


ADAPTER = IGraph()
