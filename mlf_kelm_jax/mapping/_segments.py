"""Reductions over rows that share a group index. The indices are contiguous from 0, in any order."""

import numpy as np
from scipy import sparse


def make_membership(groups: np.ndarray) -> sparse.csr_array:
    """Returns the (group count, n) matrix that has a 1 where a row belongs to a group."""
    row_count = len(groups)
    entries = np.ones(row_count, np.float32), (groups, np.arange(row_count))
    return sparse.csr_array(entries, shape=(groups.max(initial=-1) + 1, row_count))


def sum_groups(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns the (group count, ...) sums of the (n, ...) `values`."""
    sums = make_membership(groups) @ values.reshape(len(values), np.prod(values.shape[1:], dtype=int))
    return sums.reshape(len(sums), *values.shape[1:])


def average_groups(values: np.ndarray, groups: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Returns each group's weighted mean of the (n,) `values`."""
    weights = np.ones(len(values)) if weights is None else weights
    return np.bincount(groups, weights * values) / np.bincount(groups, weights)


def select_best_rows(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns the index of each group's row with the highest of the (n,) `scores`, the first one in a tie."""
    order = np.lexsort((-scores, groups))
    return order[np.diff(groups[order], prepend=-1) > 0]


def renumber_groups(keys: np.ndarray) -> np.ndarray:
    """Returns contiguous group indices for the (n,) `keys`."""
    return np.unique(keys, return_inverse=True)[1]


def take_rows[Table: tuple](table: Table, indices: np.ndarray | slice) -> Table:
    """Indexes every column of a named tuple of arrays, and of the named tuples in it."""
    columns = (take_rows(column, indices) if isinstance(column, tuple) else column[indices] for column in table)
    return type(table)(*columns)


def concatenate_rows[Table: tuple](tables: list[Table]) -> Table:
    """Joins named tuples of arrays, column by column."""
    columns = (
        concatenate_rows(list(parts)) if isinstance(parts[0], tuple) else np.concatenate(parts)
        for parts in zip(*tables, strict=True)
    )
    return type(tables[0])(*columns)


def list_group_rows(groups: np.ndarray, group_count: int) -> list[np.ndarray]:
    """Returns the increasing row indices of each group. A group may be empty."""
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.cumsum(np.bincount(groups, minlength=group_count)))[:group_count]


def rank_rows(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns each row's rank within its group, from 0 for the highest of the (n,) `scores`."""
    order = np.lexsort((-scores, groups))
    ranks = np.empty(len(order), int)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks
