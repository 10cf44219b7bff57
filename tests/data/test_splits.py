import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlf_kelm_jax.data import splits
from mlf_kelm_jax.errors import InputError


@given(tracks=st.lists(st.integers(1, 12), min_size=1, max_size=6), fraction=st.floats(0.01, 0.99))
def test_hold_out_keeps_groups_together_and_every_class_in_training(tracks, fraction):
    tracks = np.array([2, *tracks])
    labels, groups = np.repeat(np.arange(len(tracks)), 3 * tracks), np.arange(3 * tracks.sum()) // 3
    validation_mask = splits.hold_out(labels, groups, fraction=fraction, seed=0)
    assert not set(groups[validation_mask]) & set(groups[~validation_mask])
    assert set(labels[~validation_mask]) == set(labels)
    assert set(labels[validation_mask]) == set(np.flatnonzero(tracks > 1))


def test_thin_samples_groups_evenly():
    groups = np.repeat([5, 1, 9], [30, 2, 30])
    assert np.unique(groups[splits.thin(groups, 12, seed=0)], return_counts=True)[1].tolist() == [2, 5, 5]
    assert splits.thin(groups, 100, seed=0).tolist() == list(range(62))


def test_hold_out_rejects_one_group_per_class():
    labels = groups = np.array([0, 0, 1])
    assert not splits.can_hold_out(labels, groups)
    with pytest.raises(InputError, match="Nothing can be held out"):
        splits.hold_out(labels, groups, fraction=0.5, seed=0)


def test_folds_hold_out_each_group_once_except_only_group_of_class():
    labels, groups = np.array([0] * 10 + [1] * 2), np.arange(12) // 2
    masks = splits.folds(labels, groups, count=3, seed=0)
    assert np.sum(masks, axis=0).tolist() == [1] * 10 + [0] * 2
    assert sorted(mask.sum() for mask in masks) == [2, 4, 4]
