import json

import numpy as np
import pytest

from helpers.saved_models import load_model
from mlf_kelm_jax import recognizer
from mlf_kelm_jax.cli import output


@pytest.fixture(autouse=True)
def keep_stdout_encoding(monkeypatch):
    monkeypatch.setattr(output, "set_stdout_to_utf8", lambda: None)


def test_csv_writer_quotes_semicolon(capsys):
    output.make_row_writer("csv")([{"path": "a;=1.png", "unknown": True}])
    assert capsys.readouterr().out == 'path,unknown\n"a;=1.png","true"\n'


def test_csv_writer_prints_header_without_rows(capsys):
    output.make_row_writer("csv", ["path", "name"])([])
    assert capsys.readouterr().out == "path,name\n"


def test_table_writer_keeps_column_widths_across_batches(capsys):
    write_rows = output.make_row_writer("table")
    write_rows([{"name": "Priority", "confidence": 0.5}])
    write_rows([{"name": "Stop", "confidence": None}])
    assert capsys.readouterr().out.splitlines() == ["name      confidence", "Priority  50.00%", "Stop      -"]


def test_json_line_round_trips_control_characters():
    expected = {"name": "Arrêt\x1b[2J\x9b\u202e"}
    line = output.format_json(expected)
    assert line.isprintable() and "Arrêt" in line
    assert json.loads(line) == expected


@pytest.mark.parametrize(("format_version", "expected"), [(3, {}), (4, {"code": "B1", "code_2": None})])
def test_prediction_rows_end_with_codes_if_model_has_any(format_version, expected):
    predictions = recognizer.Verdicts(np.array([2]), np.array([[0, 0.1, 0.9]]), np.zeros(1), None, None)
    [row] = output.make_prediction_rows(["a.png"], predictions, load_model(format_version), 2)
    assert dict(list(row.items())[8:]) == expected


@pytest.mark.parametrize(
    ("output_format", "expected"),
    [("table", "value 30 3.5 -"), ("jsonl", '{"value": 30} {"value": 3.5} {"value": null}')],
)
def test_value_has_a_decimal_point_and_no_unit(capsys, output_format, expected):
    output.make_row_writer(output_format)(output.add_values([{}] * 3, [30.0, 3.5, float("nan")]))
    assert " ".join(capsys.readouterr().out.split()) == expected
