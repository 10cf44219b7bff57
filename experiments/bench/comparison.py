"""Decides which rows of a benchmark are correct, and computes the speedups between correct rows."""

from typing import Any

from experiments.bench import cases

Row = dict[str, Any]

# The relative error above which a result is incorrect. It is the bound that `kelm.fit` documents.
MAX_ERROR = 0.005
# An accelerator convolves in reduced precision by default, which changes the argmax of some pooling windows and so
# the path of their gradients.
MAX_TRAINING_ERROR = 0.05
# A "failure" with this prefix is a case that did not run, and not a fault.
SKIPPED_PREFIX = "skipped: "


def is_skipped(row: Row) -> bool:
    """Returns whether the case did not run, because its peer is not installed or the time budget was spent."""
    return row.get("failure", "").startswith(SKIPPED_PREFIX)


def is_correct(row: Row) -> bool:
    """Returns whether the case finished, with an error within its stage's bound if that was measured."""
    max_error = MAX_TRAINING_ERROR if row["case"]["stage"] == "training" else MAX_ERROR
    return "failure" not in row and row.get("error", 0) <= max_error


def get_best_seconds(row: Row) -> float:
    """Returns the warm time, or the cold time if the case ran only once."""
    return row["warm_seconds"] or row["cold_seconds"]


def find_peer_rows(row: Row, rows: list[Row]) -> list[Row]:
    """Returns the peers' rows for the same input as `row`, or none if `row` is itself a peer's."""
    if row["case"]["method"] != cases.PACKAGE:
        return []
    input_key = cases.get_input_key(row["case"])
    return [
        other
        for other in rows
        if other["case"]["method"] != cases.PACKAGE and cases.get_input_key(other["case"]) == input_key
    ]


def compute_speedup(row: Row, peer_rows: list[Row], *, cold: bool) -> float | None:
    """Returns the fastest correct peer's time over that of `row`, or None if `row` or every peer is incorrect."""

    def get_seconds(row: Row) -> float:
        return row["cold_seconds"] if cold else get_best_seconds(row)

    peer_seconds = [get_seconds(peer_row) for peer_row in peer_rows if is_correct(peer_row)]
    if not peer_seconds or not is_correct(row):
        return None
    return min(peer_seconds) / get_seconds(row)
