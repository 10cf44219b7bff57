import numpy as np
import pytest

from experiments import countries as entry_point
from experiments.national import scoring, tables
from helpers import command
from mlf_kelm_jax import recognizer, values
from mlf_kelm_jax.data import synthetic
from mlf_kelm_jax.recognizer import Alternative, ClassMetadata


@pytest.mark.parametrize(
    ("code", "country", "expected"),
    [
        ("AT_52_9b__2_9__", "AT", "52.9b[2.9]"),
        ("BE_C5___C7", "BE", "C5+C7"),
        ("DE_274_1_20", "DE", "274.1-20"),
        ("DE_274_10", "DE", "274-10"),
        ("PL_B_T_1", "PL", "BT-1"),
        ("AU_R2_6_L__2", "AU", "R2-6-L"),
        ("R7-8AP", "US", "R7-8aP"),
        ("W1-2L", "US", "W1-2L"),
        ("AU_Australian_national_route_1", "AU", "-"),
    ],
)
def test_restore_code(code, country, expected):
    assert tables.restore_code(code, country) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Bumpy road (about 150m after the sign)", "Bumpy road"),
        ("Passage piéton Voir Key:crossing pour plus de détails.", "Passage piéton"),
        ("8b: fahrverbot", "Fahrverbot"),
        ("NL Road sign", ""),
    ],
)
def test_clean_name(name, expected):
    assert tables.clean_name(name, "X1") == expected


def test_compute_rates_counts_only_reported_code_as_right():
    right, alternative, wrong = ClassMetadata("B1"), ClassMetadata("B3", (Alternative("B1", ""),)), ClassMetadata("C1")
    predicted_classes = [right, right, right, alternative, wrong, wrong, wrong]
    unknown = np.array([False, False, True, False, True, True, False])
    actual = scoring.compute_rates(predicted_classes, unknown, [{"B1"}] * 5 + [set()] * 2)
    assert actual == pytest.approx((2 / 5, 1 / 5, 2 / 5, 3 / 5, 4 / 5, 1 / 2))


@pytest.mark.slow
def test_main_builds_model_that_reads_other_number(tmp_path):
    def draw_sign(name):
        return synthetic.draw(synthetic.CLASS_NAMES.index(name))

    (tmp_path / "FR").mkdir()
    names_by_code = {"B14__50__": "Speed limit 50", "X1": "Give way", "X2": "Give way", "X3": "Stop"}
    for code, name in names_by_code.items():
        draw_sign(name).save(tmp_path / f"FR/FR_{code}.png")
    rows = "".join(f"FR/FR_{code}.png,FR,FR_{code},\n" for code in names_by_code)
    (tmp_path / "index.csv").write_text(f"path,country,code,name\n{rows}")
    stdout, _ = command.call_main(
        entry_point.main, f"--drawings={tmp_path}", f"--output_dir={tmp_path}", "--country=fr"
    )
    assert "| FR | 4 | 3 | 1 | 1 |" in stdout

    model, crops = recognizer.load(tmp_path / "FR.npz"), [draw_sign("Speed limit 30"), draw_sign("Give way")]
    predictions, numbers = values.read_values(
        model, crops, recognizer.recognize(model, recognizer.prepare(model, crops))
    )
    assert [model.get_class_metadata(label).code for label in predictions.labels] == ["B14", "X1"]
    np.testing.assert_array_equal(numbers, [30, np.nan])
