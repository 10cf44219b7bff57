"""Runs a model, and a detector where there are boxes, on labelled data: the work of `mlf-kelm evaluate`."""

import heapq
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from mlf_kelm_jax import recognizer, scenes, values
from mlf_kelm_jax._base import progress
from mlf_kelm_jax._io import contact_sheet, prefetch
from mlf_kelm_jax._io.filesystem import OnError
from mlf_kelm_jax.data import _annotations, _class_names, folders
from mlf_kelm_jax.data._formats import yolo
from mlf_kelm_jax.data._records import Entry, Listing
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.evaluation import _classification, _detection
from mlf_kelm_jax.recognizer._model import resolve_codes

_log = logging.getLogger(__name__)


class ClassifiedSamples(NamedTuple):
    """The n labelled samples, by ascending margin: the true class's score minus the highest other score.

    Attributes:
      entries: the samples.
      true_labels: (n,) the model's index of each sample's class.
      predictions: the model's outputs.
      images: the model's inputs for the first samples, as many as a contact sheet shows.
    """

    entries: list[Entry[str]]
    true_labels: np.ndarray
    predictions: recognizer.Verdicts
    images: list[np.ndarray]


class Evaluation(NamedTuple):
    """The result of `evaluate_dataset`.

    Attributes:
      samples: None if the data is class-agnostic.
      classification_metrics: the result of `summarise`, or None if the data is class-agnostic.
      detection_metrics: the result of `summarise_detections`, or None if no detector ran.
    """

    samples: ClassifiedSamples | None
    classification_metrics: dict[str, Any] | None
    detection_metrics: dict[str, Any] | None


def evaluate_dataset(
    model: recognizer.Recognizer,
    data_dir: Path,
    on_error: OnError,
    *,
    class_names_path: Path | None = None,
    detector: scenes.detector.Detector | None = None,
    use_default_detector: bool = True,
) -> Evaluation:
    """Classifies every labelled image or box in `data_dir`, and then measures detection on full images.

    Args:
      model: the recogniser. It must have every class of the data, unless all boxes have one class, such as "sign".
        Then only detection is measured.
      data_dir: any source that `folders.listing` reads.
      on_error: called with the `InputError` of each unusable file or box, which is then skipped.
      class_names_path: a file with the names of the data's classes.
      detector: the detector to measure. The data must then have boxes.
      use_default_detector: without `detector`, measure the pretrained one if the data has boxes and is not cropped.
    """
    listing = folders.read_listing(
        data_dir, on_error, class_names=class_names_path, known=model.class_names, unnamed=True
    )
    has_boxes = _annotations.has_boxes(listing.entries)
    if detector and not has_boxes:
        raise InputError(f"--detector is measured on images with boxes, which {data_dir} does not have.")

    def select_detector(readable_entries: list[Entry[str]]) -> scenes.detector.Detector | None:
        if not detector and use_default_detector and has_boxes and not _annotations.are_cropped(readable_entries):
            return scenes.detector.load()
        return detector

    def measure_detection(
        selected_detector: scenes.detector.Detector, entries: list[Entry[str]], labels_by_name: dict[str, int]
    ) -> dict[str, Any]:
        results = _detect_signs(model, selected_detector, listing._replace(entries=entries), labels_by_name, on_error)
        return _detection.summarise_detections(model.class_names, list(results))

    if has_boxes and _is_class_agnostic(model, listing):
        entries = [entry for batch, _ in folders.read(listing.entries, model.image_format, on_error) for entry in batch]
        if entries and (selected_detector := select_detector(entries)):
            _log.warning("Note: all boxes have one class, which the model lacks, so only detection is measured.")
            return Evaluation(None, None, measure_detection(selected_detector, entries, {}))

    labels_by_name = _map_class_names(model, listing.entries)
    entries, samples = _classify_entries(model, listing.entries, labels_by_name, on_error)
    classification_metrics = _classification.summarise(
        model.class_names, samples.true_labels, samples.predictions.labels, samples.predictions.unknown
    )
    selected_detector = select_detector(entries)
    detection_metrics = measure_detection(selected_detector, entries, labels_by_name) if selected_detector else None
    return Evaluation(samples, classification_metrics, detection_metrics)


def _is_class_agnostic(model: recognizer.Recognizer, listing: Listing) -> bool:
    """Returns whether all entries have one class that is neither a name nor an index of the model's classes."""
    names = list({entry.label for entry in listing.entries} - {_class_names.UNNAMED})
    if len(set(map(_class_names.normalise_name, names))) != 1:
        return False
    if len(_class_names.encode_names(names, known=model.class_names)[0]) == len(model.class_names):
        return False
    # YOLO numbers a dataset's only class 0, whatever it is.
    return not names[0].isdecimal() or (names[0] == "0" and listing.annotation_format == yolo.FORMAT)


def _map_class_names(model: recognizer.Recognizer, entries: Sequence[Entry[str]]) -> dict[str, int]:
    """Returns the model's label for each class name of `entries`, except the placeholder of unlabelled signs."""
    placeholder = _class_names.UNNAMED
    unlabelled_count = sum(entry.label == placeholder for entry in entries)
    if unlabelled_count == len(entries):
        raise InputError(f"Every sign is still filed under {placeholder}. Give them their classes first.")
    if unlabelled_count:
        _log.warning(f"Note: signs that are still filed under {placeholder} count for no class: {unlabelled_count:,}.")
    names = list(dict.fromkeys(entry.label for entry in entries if entry.label != placeholder))
    labels = _classification.match(model.class_names, resolve_codes(model, names))
    return dict(zip(names, labels.tolist(), strict=True))


def _classify_entries(
    model: recognizer.Recognizer, entries: Sequence[Entry[str]], labels_by_name: dict[str, int], on_error: OnError
) -> tuple[list[Entry[str]], ClassifiedSamples]:
    """Returns all readable entries, and the results for those whose class is in `labels_by_name`."""
    readable_entries: list[Entry[str]] = []
    batch_predictions = []
    margins: dict[int, float] = {}  # The keys of both dicts are indices into `readable_entries`.
    lowest_margin_images: dict[int, np.ndarray] = {}
    with progress.make_bar(label="Classifying", total=len(entries), unit="image") as bar:
        for batch_entries, images in folders.read(entries, model.image_format, on_error):
            predictions, _ = values.read_values(model, images, recognizer.recognize(model, images))
            batch_predictions.append(predictions)
            for entry, image, scores in zip(batch_entries, images, predictions.scores, strict=True):
                if (label := labels_by_name.get(entry.label)) is not None:
                    margins[len(readable_entries)] = float(scores[label] - np.delete(scores, label).max())
                    lowest_margin_images[len(readable_entries)] = image
                readable_entries.append(entry)
            kept_indices = heapq.nsmallest(contact_sheet.MAX_IMAGE_COUNT, lowest_margin_images, key=margins.__getitem__)
            # The copies let each batch be freed.
            lowest_margin_images = {index: lowest_margin_images[index].copy() for index in kept_indices}
            bar.update(len(batch_entries))
    if not margins:
        raise InputError(f"There are no images to evaluate: none of the {len(entries):,} is readable and labelled.")

    order = sorted(margins, key=margins.__getitem__)
    sorted_entries = [readable_entries[index] for index in order]
    return readable_entries, ClassifiedSamples(
        entries=sorted_entries,
        true_labels=np.array([labels_by_name[entry.label] for entry in sorted_entries]),
        predictions=jax.tree.map(lambda *batches: np.concatenate(batches)[order], *batch_predictions),
        images=list(lowest_margin_images.values()),
    )


def _detect_signs(
    model: recognizer.Recognizer,
    detector: scenes.detector.Detector,
    listing: Listing,
    labels_by_name: dict[str, int],
    on_error: OnError,
) -> Iterator[_detection.ImageResult]:
    file_count = len(_annotations.list_image_files(listing))
    batches = prefetch.prefetch_batches(_annotations.load_annotated_images(listing, on_error), 1)
    for [(annotated_image, raw_image)] in progress.make_bar(batches, "Detecting", total=file_count, unit="image"):
        try:
            detections = scenes.find(model, raw_image, detector=detector, min_score=0)
        except InputError as error:
            on_error(InputError(f"{annotated_image.file}: {error}"))
            continue
        labels = np.array([labels_by_name.get(name, _detection.UNLABELLED) for name in annotated_image.labels], int)
        yield _detection.ImageResult(annotated_image._replace(labels=labels), detections)
