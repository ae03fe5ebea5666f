"""Run a graph that was written for one draw on many draws at once, through PyTensor.

`vectorize` gives a graph a leading axis of draws, and `function` links and runs it. `rules`,
`scalars` and `loops` cover the operations that PyTensor would run in a Python loop.
"""
