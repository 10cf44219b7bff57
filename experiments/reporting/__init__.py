"""Intervals, tables, figures and the report."""
