import numpy as np

from experiments.reporting import confusion, plots

COUNTS = np.array([[5, 0, 1], [3, 9, 0], [0, 0, 4]])
# Invalid mathtext, a script that Matplotlib's font lacks, and a control character.
CLASS_NAMES = "$a^$", "止まれ", "c\x1b"


def test_list_top_confusions_sorts_by_error_count():
    assert confusion.list_top_confusions(COUNTS, CLASS_NAMES) == [
        {"true": "止まれ", "read_as": "$a^$", "images": 3, "of": 12},
        {"true": "$a^$", "read_as": "c\x1b", "images": 1, "of": 6},
    ]


def test_draw_matrix_renders_class_names_as_text(tmp_path):
    figure = confusion.draw_matrix(COUNTS, CLASS_NAMES)
    plots.save_figure(figure, tmp_path / "matrix.png", "Title")
    axes = figure.axes[0]
    for tick_labels in axes.get_xticklabels(), axes.get_yticklabels():
        assert [label.get_text() for label in tick_labels] == ["$a^$", "止まれ", r"c\x1b"]


def test_draw_matrix_annotates_error_cells():
    axes = confusion.draw_matrix(COUNTS, CLASS_NAMES).axes[0]
    assert {text.get_position(): text.get_text() for text in axes.texts} == {(0, 1): "3", (2, 0): "1"}
