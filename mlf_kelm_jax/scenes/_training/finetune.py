"""Fine-tunes a detector on a user's annotated images."""

import dataclasses
from collections.abc import Iterable

from mlf_kelm_jax._base import progress
from mlf_kelm_jax._io.filesystem import OnError, fail
from mlf_kelm_jax.data import _annotations
from mlf_kelm_jax.data._annotations import AnnotatedImage
from mlf_kelm_jax.data._records import Entry, Listing
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.scenes.detector import Detector

# The default number of epochs. The time is proportional to it, and independent of the number of images.
EPOCHS = 20
# New copy-paste examples in each epoch.
_EXAMPLES_PER_EPOCH = 1024
# Examples per training step.
_BATCH_SIZE = 16
# The peak learning rate. It is below that of training from scratch, which limits forgetting.
_LEARNING_RATE = 1.5e-3
# As in training from scratch.
_WEIGHT_DECAY = 0.03
# The rescorer's proposals come from this fraction of the number of examples that the proposal network sees.
_RESCORER_EXAMPLE_FRACTION = 0.25
# Passes over those proposals.
_RESCORER_EPOCHS = 2
# Cropping one background costs as much as decoding this many pixels, so larger images give more crops per decode.
_PIXELS_PER_CROP = 100_000


def finetune(
    detector: Detector, entries: Iterable[Entry[str]], *, epochs: int = EPOCHS, seed: int = 0, on_error: OnError = fail
) -> Detector:
    """Returns `detector` after further training on annotated images. Anything without a box is learnt as background.

    Args:
      detector: the initial detector, such as `scenes.detector.load()`. It is not modified.
      entries: the result of `data.folders.listing`. Their classes are not used.
      epochs: each has 1,024 new examples, which are cropped from the images at random.
      seed: seeds those examples.
      on_error: called with the `InputError` of each unreadable image or invalid box. That image is then skipped. The
        default raises it.

    Raises:
      InputError: if an entry has no box, or no image with a box can be read.
    """
    entries = list(entries)
    if not _annotations.has_boxes(entries):
        raise InputError(
            "entries must all come from images with boxes, but at least one has no box or is a video frame."
        )
    return finetune_on_listing(detector, Listing(entries), epochs=epochs, seed=seed, on_error=on_error)[0]


def finetune_on_listing(
    detector: Detector, listing: Listing, *, epochs: int, seed: int, on_error: OnError
) -> tuple[Detector, list[AnnotatedImage]]:
    """`finetune` for a listing, which may include images without signs. Also returns the images that it used."""
    # Imported here, so that detection does not pay for importing Optax.
    from mlf_kelm_jax import training
    from mlf_kelm_jax.scenes._training import copy_paste, train

    settings = training.Settings(
        epochs, _BATCH_SIZE, "muon", learning_rate=_LEARNING_RATE, weight_decay=_WEIGHT_DECAY, seed=seed
    )
    images, pixel_count = [], 0
    file_count = len(_annotations.list_image_files(listing))
    loaded_images = _annotations.load_annotated_images(listing, on_error)
    for annotated_image, raw_image in progress.make_bar(loaded_images, "Reading", total=file_count, unit="image"):
        images.append(annotated_image)
        pixel_count += raw_image.width * raw_image.height
    if not any(len(image.boxes) for image in images):
        raise InputError(f"Cannot fine-tune the detector: none of the {file_count:,} images is readable and has a box.")

    sources = copy_paste.Sources(images)
    crops_per_image = max(pixel_count // (len(images) * _PIXELS_PER_CROP), 2)
    detector, _ = train.train_proposal_network(
        detector, sources, settings, examples_per_epoch=_EXAMPLES_PER_EPOCH, crops_per_image=crops_per_image
    )
    detector, _ = train.train_rescorer(
        detector,
        sources,
        dataclasses.replace(settings, epochs=_RESCORER_EPOCHS),
        example_count=round(_RESCORER_EXAMPLE_FRACTION * epochs * _EXAMPLES_PER_EPOCH),
        crops_per_image=crops_per_image,
    )
    return detector, images
