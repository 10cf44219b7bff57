"""`mlf-kelm samples`."""

from pathlib import Path

from mlf_kelm_jax._io.filesystem import OnError
from mlf_kelm_jax._io.terminal import escape_controls
from mlf_kelm_jax.data import _samples


def run(on_error: OnError, output_directory: Path) -> None:
    """Writes synthetic images to `output_directory`."""
    image_count = _samples.write_samples(output_directory)
    print(escape_controls(f"Drew {image_count} synthetic images in {output_directory}."))
