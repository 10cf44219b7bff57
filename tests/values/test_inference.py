import numpy as np
import pytest
from PIL import Image

from experiments.pretraining import number_templates
from mlf_kelm_jax import recognizer, values
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer import ClassMetadata, _confidence
from mlf_kelm_jax.values import _reader

LIMIT_30, LIMIT_50, ANY_LIMIT = (ClassMetadata(None, (), True, value, 0) for value in (30.0, 50.0, None))
CALIBRATION = _confidence.Calibration(temperature=0.1, threshold=0.5)


def make_model(*metadata, class_names=None):
    fields = dict.fromkeys(("image_format", "network", "variables", "scaler", "classifier"))
    class_names = class_names or tuple(map(str, range(len(metadata))))
    return recognizer.Recognizer(**fields, class_names=class_names, class_metadata=metadata or None)._replace(
        calibration=CALIBRATION
    )


def make_verdicts(model, *labels):
    scores, novelty = np.eye(len(model.class_names))[list(labels)], np.zeros(len(labels))
    probabilities = _confidence.compute_probabilities(CALIBRATION, scores, novelty)
    return recognizer.Verdicts(np.array(labels), scores, novelty, probabilities, np.zeros(len(labels), bool))


def read_with_stub(monkeypatch, model, label, value, confidence):
    monkeypatch.setattr(_reader, "read_images", lambda *_: _reader.Readings(np.array([value]), np.array([confidence])))
    verdicts, [number] = values.read_values(model, Image.new("L", (9, 9)), make_verdicts(model, label))
    assert verdicts.labels == verdicts.scores.argmax() == verdicts.probabilities.argmax()
    assert verdicts.unknown == (verdicts.probabilities.max() < 0.5)
    return verdicts.labels.item(), verdicts.unknown.item(), values.format_value(number)


@pytest.mark.parametrize(
    ("metadata", "value", "confidence", "expected"),
    [
        pytest.param([ANY_LIMIT], 3.5, 0.95, (0, False, "3.5"), id="any number"),
        pytest.param([ANY_LIMIT], 30, 0.4, (0, False, ""), id="illegible"),
        pytest.param([LIMIT_30, LIMIT_50], 30, 0.4, (0, False, "30"), id="agreement"),
        pytest.param([LIMIT_30, LIMIT_50], 50, 0.4, (0, False, ""), id="illegible with a numbered class"),
        pytest.param([LIMIT_30, LIMIT_50], 50, 1.0, (1, False, "50"), id="other drawn value"),
        pytest.param([LIMIT_30, LIMIT_50], 50, 0.7, (0, True, ""), id="weak contradiction"),
        pytest.param([LIMIT_30, LIMIT_50], 40, 1.0, (0, True, "40"), id="undrawn value"),
        pytest.param([LIMIT_30, LIMIT_50, ANY_LIMIT], 40, 1.0, (2, False, "40"), id="undrawn value with a class"),
        pytest.param([ANY_LIMIT, LIMIT_50], 50, 0.95, (1, False, "50"), id="specific class"),
        pytest.param([LIMIT_30, LIMIT_50._replace(value_group=1)], 50, 1.0, (0, True, "50"), id="other group"),
    ],
)
def test_read_values_reconciles_class_and_number(monkeypatch, metadata, value, confidence, expected):
    assert read_with_stub(monkeypatch, make_model(*metadata), 0, value, confidence) == expected


def test_classes_without_metadata_use_gtsrb_names(monkeypatch):
    model = make_model(class_names=("Speed limit 30", "End of speed limit 80", "Speed limit 80"))
    assert read_with_stub(monkeypatch, model, 0, 80, 1.0) == (2, False, "80")
    assert read_with_stub(monkeypatch, model, 1, 30, 1.0) == (1, True, "30")


def test_reader_is_not_loaded_without_a_numbered_class(monkeypatch):
    monkeypatch.setattr(_reader, "load_reader", None)
    model = make_model(ClassMetadata("A 30"), ANY_LIMIT)
    _, numbers = values.read_values(model, ["never opened.png"], make_verdicts(model, 0))
    np.testing.assert_equal(numbers, [np.nan])


def test_read_values_rejects_other_image_count():
    model = make_model(ANY_LIMIT)
    with pytest.raises(InputError, match="pictures has 0 images, but verdicts has 1"):
        values.read_values(model, [], make_verdicts(model, 0))


def test_pretrained_reader_reads_an_untrained_typeface():
    texts = "15", "45", "90", "110"
    crops = [number_templates.draw_limit_sign(text, "DejaVuSans-Bold") for text in texts]
    crops.append(Image.new("RGB", (90, 90), "white"))
    model = make_model(ANY_LIMIT)
    _, numbers = values.read_values(model, crops, make_verdicts(model, *[0] * len(crops)))
    np.testing.assert_equal(numbers, [15, 45, 90, 110, np.nan])


def test_pretrained_reader_reads_decimals_with_units():
    crops = [number_templates.draw_limit_sign(text, "DejaVuSans-Bold") for text in ("3,5t", "2.2m", "12t")]
    model = make_model(ANY_LIMIT)
    assert values.read_values(model, crops, make_verdicts(model, 0, 0, 0))[1].tolist() == [3.5, 2.2, 12]


@pytest.mark.parametrize(
    ("observations", "expected"),
    [([], None), ([(np.nan, 9), (None, 9), (30, 1)], 30), ([(80, 1), (30, 3)], 30), ([(80, 2), (30, 3)], None)],
)
def test_value_vote_needs_two_thirds_of_legible_weight(observations, expected):
    vote = values.ValueVote()
    for value, weight in observations:
        vote.add(value, weight)
    assert vote.get_value() == expected
