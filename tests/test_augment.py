import jax
import numpy as np
import pytest

from mlf_kelm_jax import augment

KEY = jax.random.key(0)
NOISE_IMAGES = np.random.default_rng(0).random((16, 40, 40, 1), np.float32)


def test_jitter_zero_strength_is_identity():
    np.testing.assert_allclose(jax.jit(augment.jitter)(KEY, NOISE_IMAGES, 0.0), NOISE_IMAGES, atol=1e-5)


def test_jitter_unit_strength_changes_images():
    assert np.abs(jax.jit(augment.jitter)(KEY, NOISE_IMAGES, 1.0) - NOISE_IMAGES).mean() > 0.1


def test_darken_two_stops_quarters_mean():
    actual = np.mean(jax.jit(augment.darken)(KEY, NOISE_IMAGES, 2.0))
    assert actual == pytest.approx(NOISE_IMAGES.mean() / 4, rel=0.01)


def test_occlude_covers_requested_fraction():
    occluded = np.asarray(jax.jit(augment.occlude)(KEY, NOISE_IMAGES, 0.25))
    assert np.mean(occluded != NOISE_IMAGES) == pytest.approx(0.25, abs=0.01)


def test_motion_blur_spreads_impulse_over_requested_length():
    impulses = np.zeros_like(NOISE_IMAGES)
    impulses[:, 20, 20] = 1
    blurred = np.asarray(jax.jit(augment.motion_blur)(KEY, impulses, 0.25))
    np.testing.assert_allclose(blurred.sum((1, 2, 3)), 1, atol=1e-4)
    _, rows, columns, _ = np.nonzero(blurred > 1e-6)
    assert 5 <= np.hypot(rows - 20, columns - 20).max() <= 6.5


@pytest.mark.parametrize(("augmentation", "channel_count"), [(augment.distort, 3), (augment.spoil, 1)])
def test_augmentation_stays_in_range_and_preserves_content(augmentation, channel_count):
    gradients = np.broadcast_to(np.linspace(0, 1, 24, dtype=np.float32)[:, None], (64, 24, 24, channel_count))
    augmented = np.asarray(jax.jit(augmentation)(KEY, gradients))
    assert 0 <= augmented.min() <= augmented.max() <= 1
    assert len(np.unique(augmented.mean((1, 2, 3)))) == 64
    assert np.corrcoef(augmented.mean(0).ravel(), gradients[0].ravel())[0, 1] > 0.9


def test_distort_applies_effects_independently_with_their_probabilities():
    # Cropping and blur leave a uniform image unchanged, so it survives if none of the other four effects is applied.
    augmented = np.asarray(jax.jit(augment.distort)(KEY, np.full((4000, 8, 8, 1), 0.5, np.float32)))
    actual = np.mean(np.abs(augmented - 0.5).max((1, 2, 3)) < 1e-5)
    assert actual == pytest.approx(0.7 * 0.6 * 0.4 * 0.6, abs=0.015)


def test_mirror_relabels_flipped_images_and_skips_classes_without_mirror():
    images, labels = np.random.default_rng(0).random((60, 4, 4, 1), np.float32), np.arange(60) % 3
    actual_images, actual_labels = map(np.asarray, jax.jit(augment.mirror)(KEY, images, labels, np.array([1, 0, -1])))
    is_flipped = actual_labels != labels
    assert 10 < is_flipped.sum() < 30
    np.testing.assert_array_equal(actual_labels[is_flipped], 1 - labels[is_flipped])
    np.testing.assert_array_equal(actual_images, np.where(is_flipped[:, None, None, None], images[:, :, ::-1], images))
