"""The part of `detect` that a cluster's workers can run: it searches input files, and writes their output files."""

import contextlib
import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mlf_kelm_jax import recognizer
from mlf_kelm_jax._io import resumable
from mlf_kelm_jax._io import video as video_io
from mlf_kelm_jax._io.images import Box
from mlf_kelm_jax.cli import output, scene_files
from mlf_kelm_jax.data._formats.coco_writer import ImageRecord
from mlf_kelm_jax.data._formats.output_files import ExportedImage
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.scenes import _file_batches, _plates, _video_search
from mlf_kelm_jax.scenes._file_batches import InputFile
from mlf_kelm_jax.scenes.detector import Detector
from mlf_kelm_jax.scenes.tracking import Track, Tracker

TIME_COLUMNS = ("time", "start", "end")
VIDEO_COLUMNS = (*TIME_COLUMNS, "frames", "stream")


class Result(NamedTuple):
    """An image's result, or one part of a video's. It consists of JSON values, and its files are already written.

    Attributes:
      rows: one per sign.
      coco_records: one per image file in --coco.
      error: the message if the input could not be read in full.
      file_kind: "photograph" or "video" in the last result of an input with a readable frame.
      is_last: whether it completes its input.
      checkpoint: where the search of a video can resume, if all its signs up to there have been reported.
    """

    rows: Sequence[output.Row] = ()
    coco_records: Sequence[ImageRecord] = ()
    error: str | None = None
    file_kind: str | None = None
    is_last: bool = False
    checkpoint: _video_search.Checkpoint | None = None


@dataclasses.dataclass(frozen=True)
class Search:
    """What all inputs of a run share.

    Attributes:
      first_number: the inputs before this one are complete, and are not written again.
      checkpoint: where to resume the video `first_number`.
      on_frame: called for each frame of a video, to show progress.
    """

    model: recognizer.Recognizer
    detector: Detector
    min_score: float
    every: int | None
    writer: scene_files.SceneWriter
    first_number: int = 0
    checkpoint: _video_search.Checkpoint | None = None
    on_frame: Callable[[], object] | None = None

    def get_required_paths(self, file: InputFile) -> list[Path]:
        return [file.absolute_path, *(directory / resumable.MARKER_NAME for directory in self.writer.directories)]

    def make_rows(
        self, file: InputFile, boxes: Sequence[Sequence[int]], scores: Sequence[float], predictions: recognizer.Verdicts
    ) -> list[output.Row]:
        paths = [Path(file.path)] * len(boxes)
        prediction_rows = output.make_prediction_rows(paths, predictions, self.model, 1)
        return [
            row | dict(zip(output.CORNERS, box, strict=True)) | {"score": round(score, 4)}
            for row, box, score in zip(prediction_rows, boxes, scores, strict=True)
        ]


def search_files(search: Search, inputs: Iterable[InputFile], on_result: Callable[[Result], object]) -> None:
    """Reports the result of each image, and the row of each track as soon as it ends."""
    for is_video, files in itertools.groupby(inputs, lambda file: video_io.is_video(file.absolute_path)):
        if is_video:
            for file in files:
                _VideoSearch(search, file, on_result).run()
        else:
            _search_images(search, files, on_result)


def _search_images(search: Search, inputs: Iterable[InputFile], on_result: Callable[[Result], object]) -> None:
    for file, outcome in _file_batches.detect_in_inputs(search.model, search.detector, inputs, search.min_score):
        if file.number < search.first_number:
            continue
        if isinstance(outcome, InputError):
            on_result(Result(error=str(outcome), is_last=True))
            continue
        image_file, signs = outcome
        rows = search.make_rows(file, signs.boxes.tolist(), signs.scores.tolist(), signs.verdicts)
        for sign_id, (row, parent_index) in enumerate(
            zip(rows, _plates.find_parent_signs(signs.boxes), strict=True), 1
        ):
            row |= {"sign_id": sign_id, "parent_id": int(parent_index) + 1 if parent_index >= 0 else None}
        rows = output.add_values(rows, signs.values)
        coco_records = search.writer.write_image(file.absolute_path, image_file.raw_image, file.stem, rows)
        on_result(Result(rows, coco_records, file_kind="photograph", is_last=True))


class _VideoSearch:
    """Searches one video. A crop is written when its track ends, and a best frame when all the tracks in it have."""

    def __init__(self, search: Search, file: InputFile, on_result: Callable[[Result], object]) -> None:
        self._search, self._writer, self._file, self._on_result = search, search.writer, file, on_result
        self._tracker: Tracker | None = None
        self._ended_tracks: dict[int, Track] = {}
        # The best frames whose labels are not written yet, by frame id, each with a track whose best frame it is.
        self._pending_frames: dict[str, Track] = {}
        self._confirmed_numbers: set[int] = set()
        self._crop_counts = Counter[str]()
        self._last_image: ExportedImage | None = None

    def run(self) -> None:
        error_message = None
        try:
            with self._open_annotated_video() as self._write_frame:
                self._track_signs()
        except InputError as error:  # The readable part of the video is still written.
            error_message = self._file.format_error(error)
        self._on_result(Result(error=error_message, file_kind="video" if self._tracker else None, is_last=True))

    def _track_signs(self) -> None:
        search, path = self._search, self._file.absolute_path
        try:
            for track in _video_search.track_signs(
                search.model,
                search.detector,
                path,
                search.min_score,
                search.every,
                self._add_frame,
                checkpoint=search.checkpoint if self._file.number == search.first_number else None,
                # An annotated video cannot be continued, so it is searched again from its start.
                on_checkpoint=None if self._writer.annotated else self._add_checkpoint,
            ):
                self._add_track(track)
        finally:
            # After an interruption, a track that has not ended is labelled with its votes so far.
            if self._tracker and self._pending_frames:
                self._ended_tracks |= {track.number: track for track in self._tracker.close()}
                self._write_pending_frames(set())

    @contextlib.contextmanager
    def _open_annotated_video(self) -> Iterator[Callable[[video_io.Frame], None] | None]:
        """Yields the function that appends a frame. The frames so far are kept even if the block is interrupted."""
        if not self._writer.annotated:
            yield None
            return
        path = self._writer.annotated / f"{self._file.stem}.mp4"
        for stream in range(video_io.count_streams(self._file.absolute_path)):
            video_io.get_stream_path(path, stream).unlink(missing_ok=True)
        with contextlib.ExitStack() as stack:
            try:
                yield stack.enter_context(video_io.open_video_writer(path))
            except (InputError, KeyboardInterrupt, SystemExit):
                stack.close()
                raise

    def _add_checkpoint(self, checkpoint: _video_search.Checkpoint) -> None:
        self._write_pending_frames(set())
        self._on_result(Result(checkpoint=checkpoint))

    def _add_frame(self, frame: video_io.DecodedFrame, tracker: Tracker) -> None:
        self._tracker = tracker
        if self._search.on_frame:
            self._search.on_frame()
        visible = tracker.visible()
        self._confirmed_numbers.update(track.number for _, track in visible)
        if self._write_frame:
            rows = [self._make_row(box, track) for box, track in visible]
            self._write_frame(video_io.Frame(frame.time, scene_files.draw_rows(frame.to_image(), rows), frame.stream))
        if self._ended_tracks:
            self._write_pending_frames(tracker.get_active_numbers())

    def _add_track(self, track: Track) -> None:
        row = self._make_row(track.box, track) | {"sign_id": track.number + 1, "parent_id": self._find_parent_id(track)}
        if self._writer.crops:
            image = self._read_best_frame(track)
            self._crop_counts[image.stem] += 1
            self._writer.write_crop(image, row, self._crop_counts[image.stem])
        if self._writer.coco or self._writer.yolo:
            self._ended_tracks[track.number] = track
            self._pending_frames.setdefault(_video_search.get_frame_id(track), track)
        self._on_result(Result([row]))

    def _find_parent_id(self, track: Track) -> int | None:
        """Returns the `sign_id` of the sign whose plate `track` is in its best frame, if that sign has a row."""
        parent_number = _plates.find_parent_track(track.number, track.beside)
        return parent_number + 1 if parent_number in self._confirmed_numbers else None

    def _write_pending_frames(self, active_numbers: set[int]) -> None:
        """Writes the labels of each pending frame that shows none of the tracks `active_numbers`."""
        for frame_id, track in list(self._pending_frames.items()):
            if active_numbers.isdisjoint(track.beside):
                rows = [
                    self._make_row(box, self._ended_tracks[number])
                    for number, box in track.beside.items()
                    if number in self._ended_tracks
                ]
                coco_records = self._writer.write_labels(self._read_best_frame(track), rows)
                del self._pending_frames[frame_id]
                self._on_result(Result(coco_records=coco_records))
        if not active_numbers:
            self._ended_tracks.clear()

    def _read_best_frame(self, track: Track) -> ExportedImage:
        stem = f"{self._file.stem}-{_video_search.get_frame_id(track)}"
        if not self._last_image or self._last_image.stem != stem:
            pixels = _video_search.read_best_frame(self._file.absolute_path, track)
            self._last_image = ExportedImage(stem, ".jpg", pixels)
        return self._last_image

    def _make_row(self, box: Box, track: Track) -> output.Row:
        rows = self._search.make_rows(self._file, [box], [track.score], track.verdicts)
        [row] = output.add_values(rows, [track.value])
        return row | {column: getattr(track, column) for column in VIDEO_COLUMNS}
