"""The measurements of the entry points `accuracy`, `robustness`, `solver_check` and `tracking`."""
