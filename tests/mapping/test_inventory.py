import numpy as np

from helpers import surveys
from mlf_kelm_jax.mapping import _inventory, _tables, _views


def vote(labels, *, unknown=(False,), values=(np.nan,)):
    """Returns the inventory of a sign and its plate, whose views take turns through each of the arguments."""
    signs = [{"position": (4, 35)}, {"position": (4.5, 35), "up": 0.4}]
    poses, rays, identities, view_signs = surveys.simulate_passes(signs, step=1)
    count, turns = len(view_signs), identities.frames
    labels, unknown, values = (np.array(items)[turns % len(items)] for items in (labels, unknown, values))
    parents = np.where(view_signs == 1, 0, -1)
    sightings = _tables.Sightings(
        parents,
        np.ones(count),
        unknown,
        values,
        np.ones(count, int),
        np.column_stack([labels, 8 + 0 * labels, 9 + 0 * labels]),
        np.tile([0.9, 0.06, 0.04], (count, 1)),
        identities.descriptors,
    )
    views = _views.Views(poses, rays, identities, turns.astype(float), np.ones(count, bool))
    return _inventory.build_inventory(views, view_signs, sightings)


def test_majority_decides_class_and_value():
    inventory, _ = vote([1, 1, 1, 1, 2], values=[30, 30, np.nan, 30, 80])
    assert (inventory.labels[0].tolist(), inventory.unknown[0], inventory.values[0]) == ([1, 2, 8], False, 30)
    assert 0.65 < inventory.probabilities[0, 0] < 0.8


def test_disputed_class_is_unknown_and_disputed_value_is_empty():
    disputed_class, _ = vote([1, 2], values=[30])
    assert disputed_class.unknown[0]
    assert disputed_class.probabilities[0, 0] <= 0.4 + 1e-9
    disputed_value, _ = vote([1], values=[30, 80])
    assert not disputed_value.unknown[0]
    assert np.isnan([disputed_class.values[0], disputed_value.values[0]]).all()


def test_mostly_unknown_views_make_sign_unknown():
    assert vote([1], unknown=[True, True, False])[0].unknown[0]
    assert not vote([1], unknown=[True, False, False])[0].unknown[0]


def test_plate_takes_position_of_its_sign_and_each_keeps_three_crops():
    inventory, crop_slots = vote([1])
    assert inventory.parents.tolist() == [-1, 0]
    np.testing.assert_array_equal(*inventory.locations.points)
    assert sorted(crop_slots.values()) == [(sign, rank) for sign in range(2) for rank in range(3)]
    assert min(crop_slots) > inventory.view_counts.sum() / 2
