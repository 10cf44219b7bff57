"""Divides a run's input files into batches whose results do not depend on where or when each one is processed.

Crops of neighbouring images share the networks' batches, whose shapes affect rounding. So a resumed or distributed run
equals an uninterrupted one only if it divides the images at the same indices.
"""

import functools
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mlf_kelm_jax._io import video as video_io
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer import Recognizer
from mlf_kelm_jax.scenes import _inference
from mlf_kelm_jax.scenes.detector import Detector


class InputFile(NamedTuple):
    """An image or a video.

    Attributes:
      number: its index among the run's inputs.
      path: its path as the user gave it, for rows and messages.
      absolute_path: the path to open, since a cluster's worker has another working directory.
      stem: the stem of its output files, if it has any.
    """

    number: int
    path: str
    absolute_path: Path
    stem: str = ""

    def format_error(self, error: InputError) -> str:
        """Returns the message of an error about `absolute_path`, with `path` in its place."""
        return str(error).replace(str(self.absolute_path), self.path)


def list_inputs(paths: Iterable[Path], output_directories: Sequence[Path], on_error: folders.OnError) -> list[str]:
    """Returns the images and videos of `paths`, without those that an interrupted run wrote in `output_directories`."""
    resolved_outputs = [directory.resolve() for directory in output_directories if directory.exists()]

    @functools.lru_cache(maxsize=1)
    def is_output_directory(directory: Path) -> bool:
        return any(map(directory.resolve().is_relative_to, resolved_outputs))

    files = folders.find(paths, on_error, videos=True)
    return [str(path) for path in files if not (resolved_outputs and is_output_directory(path.parent))]


def make_batches(
    paths: Iterable[str], first_number: int = 0, stems: Iterable[str] | None = None
) -> Iterator[tuple[InputFile, ...]]:
    """Yields each video alone, and consecutive images together, from the batch that has the input `first_number`."""
    inputs = (
        InputFile(number, path, Path(path).absolute(), stem)
        for number, (path, stem) in enumerate(zip(paths, stems or itertools.repeat(""), strict=False))
    )
    for is_video, group in itertools.groupby(inputs, lambda file: video_io.is_video(file.absolute_path)):
        for batch in itertools.batched(group, 1 if is_video else _inference.FILES_PER_CHUNK):
            if batch[-1].number >= first_number:
                yield batch


def detect_in_inputs(
    model: Recognizer, detector: Detector, inputs: Iterable[InputFile], min_score: float
) -> Iterator[tuple[InputFile, tuple[_inference.ImageFile, _inference.Signs] | InputError]]:
    """Yields each of the image `inputs` in order, with its decoded file and its signs, or with its error."""
    pending_inputs: deque[InputFile] = deque()
    errors: deque[InputError] = deque()

    def generate_paths() -> Iterator[Path]:
        for file in inputs:
            pending_inputs.append(file)
            yield file.absolute_path

    def record_error(error: InputError) -> None:
        # A traceback would keep the file's pixels in memory.
        errors.append(InputError(str(error)))

    def pop_failure() -> tuple[InputFile, InputError]:
        file = pending_inputs.popleft()
        return file, InputError(file.format_error(errors.popleft()))

    for image_file, signs in _inference.detect_in_files(model, detector, generate_paths(), min_score, record_error):
        while pending_inputs[0].absolute_path is not image_file.path:
            yield pop_failure()
        yield pending_inputs.popleft(), (image_file, signs)
    while pending_inputs:
        yield pop_failure()
