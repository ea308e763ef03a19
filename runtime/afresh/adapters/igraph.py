"""igraph. Its native library holds the random generator that it draws from."""

import igraph

from afresh.adapters.igraph_generator import NOTE
from afresh.plugins.api import Renewing


class IGraph(Renewing):
    module = "igraph"

    def revived(self) -> None:
        if NOTE in vars(igraph):
            igraph.set_random_number_generator(vars(igraph)[NOTE])


ADAPTER = IGraph()
