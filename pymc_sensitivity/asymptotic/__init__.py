"""A wrong random-effects distribution, with very many groups."""
