"""Solvers of (I/C + K) α = T, for n rows of d features and k target columns. `dispatch` is the entry point."""
