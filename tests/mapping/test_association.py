import numpy as np
import pytest

from helpers import surveys
from mlf_kelm_jax.mapping import _segments, association

STREET = [
    {"position": (4, 35), "label": 0},
    {"position": (4, 35), "label": 1, "up": 1.8},
    {"position": (-6, 35), "label": 0},
    {"position": (4, 47), "label": 0},
    {"position": (4, 62), "label": 2, "size": 1.2},
]


def assert_same_partition(actual, expected):
    np.testing.assert_array_equal(actual[:, None] == actual[None], expected[:, None] == expected[None])


@pytest.mark.parametrize("step", [1, 3, 10])
@pytest.mark.parametrize("gps_offsets", [[(0, 0)], [(0, 0), (3, 2), (-2, -3)]])
def test_each_sign_is_one_cluster(step, gps_offsets):
    poses, rays, identities, expected = surveys.simulate_passes(STREET, gps_offsets, step=step)
    assert_same_partition(association.associate_views(poses, rays, identities), expected)


def test_identical_signs_in_one_frame_stay_separate():
    poses, rays, identities, expected = surveys.simulate_passes([{"position": (4, 35)}, {"position": (4.9, 35)}])
    assert_same_partition(association.associate_views(poses, rays, identities), expected)


def test_back_to_back_signs_stay_separate():
    signs = [{"position": (2, 30)}, {"position": (2, 30), "facing": 0}]
    poses, rays, identities, expected = surveys.simulate_passes(signs, field_of_view=360)
    assert_same_partition(association.associate_views(poses, rays, identities), expected)


@pytest.mark.parametrize(("label", "expected_count"), [(0, 1), (1, 2)])
def test_passes_merge_by_appearance_when_labels_are_unknown(label, expected_count):
    passes = [
        surveys.simulate_passes([{"position": (4, 35), "label": index}], [(0, 0), (1, 1)]) for index in (0, label)
    ]
    poses, rays, identities, _ = passes[0]
    descriptors = np.where(identities.frames[:, None] < 1000, identities.descriptors, passes[1][2].descriptors)
    identities = identities._replace(descriptors=descriptors, labels=np.full(len(descriptors), -1))
    assert association.associate_views(poses, rays, identities).max() + 1 == expected_count


def test_views_of_one_track_are_one_sign():
    poses, rays, identities, expected = surveys.simulate_passes(STREET)
    descriptors = np.random.default_rng(0).normal(size=(len(expected), 64))
    identities = identities._replace(tracks=expected, descriptors=descriptors)
    assert_same_partition(association.associate_views(poses, rays, identities), expected)


def test_no_views_give_no_signs():
    tables = (_segments.take_rows(table, slice(0)) for table in surveys.simulate_passes(STREET)[:3])
    assert association.associate_views(*tables).shape == (0,)
