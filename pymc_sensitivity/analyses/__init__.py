"""One public computation a file, joining the graph, the numerics and the results."""
