"""The `mlf-kelm` command line: argument parsing and printing, with one module per command.

Each command's `run` takes an `on_error` callback for an unusable input file, and then its flags as keyword arguments.
"""
