import pytest

from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.fitting import Recipe
from mlf_kelm_jax.fitting._options import ProjectionKind, resolve_options


@pytest.mark.parametrize(
    ("options", "inputs", "expected_projection", "expected_centre_count"),
    [
        ({}, {"sample_count": 50_000}, "NONE", 0),
        ({"metric": True}, {"sample_count": 50_000}, "LDA", 0),
        ({"broad": True}, {}, "LDA_PCA", 0),
        ({"broad": True, "metric": True}, {}, "LDA_PCA", 0),
        ({"centres": 70}, {}, "NONE", 70),
        ({}, {"has_embedding": True, "sample_count": 50_000}, "PRETRAINED", 0),
        ({}, {"has_catalogue": True}, "NONE", 0),
        ({"metric": True}, {"has_catalogue": True}, "CATALOGUE", 0),
        ({"compact": True}, {"sample_count": 20_000}, "NONE", 0),
        ({"compact": True}, {"sample_count": 20_001}, "LDA_PCA", 2500),
        ({"compact": True, "metric": True}, {"sample_count": 20_001}, "LDA", 2500),
        ({"compact": True}, {"has_embedding": True, "sample_count": 2500}, "PRETRAINED", 0),
        ({"compact": True}, {"has_embedding": True, "sample_count": 2501}, "PRETRAINED", 2500),
        ({"compact": True, "broad": True}, {"sample_count": 30_000, "class_count": 1500}, "LDA_PCA", 4500),
        ({"compact": True, "broad": True}, {"sample_count": 90_000, "class_count": 4000}, "LDA_PCA", 10_000),
        ({"compact": True, "broad": True, "centres": 70}, {"sample_count": 9000}, "LDA_PCA", 70),
        ({"compact": True, "broad": True, "solver": "cg"}, {"sample_count": 9000}, "LDA_PCA", 0),
    ],
)
def test_resolve_options_table(options, inputs, expected_projection, expected_centre_count):
    actual = resolve_options(Recipe(**options), **{"sample_count": 100, "class_count": 5} | inputs)
    assert actual == (ProjectionKind[expected_projection], expected_centre_count)


@pytest.mark.parametrize(
    ("options", "inputs", "expected_message"),
    [
        ({"metric": True}, {"has_embedding": True}, "embedding.*metric=True"),
        ({"broad": True}, {"has_embedding": True}, "embedding.*broad=True"),
        ({"broad": True}, {"has_catalogue": True}, "catalogue.*broad=True"),
        ({}, {"has_catalogue": True, "has_embedding": True}, "catalogue.*embedding"),
        ({"centres": 70, "solver": "cg"}, {}, "solver='cg'.*centres=70"),
    ],
)
def test_resolve_options_rejects_contradiction(options, inputs, expected_message):
    with pytest.raises(InputError, match=expected_message):
        resolve_options(Recipe(**options), sample_count=100, class_count=5, **inputs)
