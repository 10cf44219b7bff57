"""Synthetic videos and images with signs, and a mock for the detection networks."""

import av
import numpy as np
from PIL import Image

from mlf_kelm_jax.data import synthetic
from mlf_kelm_jax.scenes import _adaptive_search, _inference, _video_search


def write(path, images, *, rate=25, codec="libx264", rotation=0, aspect=1, **options):
    """Encodes Pillow images of one size, which a player rotates anticlockwise by `rotation` degrees."""
    with av.open(str(path.absolute()), "w", options=options) as container:
        settings = {"g": "10", "preset": "veryfast", "crf": "16"} if codec == "libx264" else {}
        stream = container.add_stream(codec, rate, settings, width=images[0].width, height=images[0].height)
        stream.codec_context.sample_aspect_ratio = aspect
        if rotation:
            stream.set_display_rotation(rotation)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_image(image)
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def write_streams(path, *image_lists, rate=25, **settings):
    """Encodes one H.264 stream per list of images, in MP4 unless the suffix is .mkv or .ts."""
    with av.open(str(path), "w", format=None if path.suffix in (".mkv", ".ts") else "mp4") as container:
        settings = {"g": "10", "preset": "veryfast", "crf": "16", **settings}
        streams = [
            container.add_stream("libx264", rate, settings, width=images[0].width, height=images[0].height)
            for images in image_lists
        ]
        for stream, images in zip(streams, image_lists, strict=True):
            for image in images:
                container.mux(stream.encode(av.VideoFrame.from_image(image)))
            container.mux(stream.encode(None))
    return path


def write_interlaced(path, field_images, **settings):
    """Encodes the odd rows of each even image with the even rows of the next one, bottom field first."""
    frames = np.array(field_images[::2])
    frames[:, ::2] = np.array(field_images[1::2])[:, ::2]
    return write_streams(path, list(map(Image.fromarray, frames)), flags="+ildct+ilme", **settings)


def write_concatenated(path, *image_lists, **options):
    """Encodes each list of images as a separate file, and concatenates their bytes."""
    path.write_bytes(b"".join([write(path, images, **options).read_bytes() for images in image_lists]))
    return path


def draw_scene(size, *signs):
    """Returns a plain image with `signs`, each a class name, x, y and width, and their ground-truth boxes."""
    image, ground_truth_boxes = Image.new("RGB", size, (120, 140, 130)), []
    for name, x, y, width in signs:
        sign = synthetic.draw(synthetic.CLASS_NAMES.index(name))
        sign = sign.crop(sign.getbbox())
        sign = sign.resize((width, width * sign.height // sign.width), Image.Resampling.LANCZOS)
        image.paste(sign, (x, y), sign)
        ground_truth_boxes.append((x, y, x + sign.width, y + sign.height))
    return image, ground_truth_boxes


def mock_detection(monkeypatch, detect_signs):
    """Makes `detect` call `detect_signs(model, rgb_image)` on each image and on every frame of a video."""

    def detect_in_images(model, detector, images, min_score):
        # The images are already oriented, so their EXIF data is dropped.
        return [detect_signs(model, Image.frombytes("RGB", image.size, image.tobytes())) for image in images]

    monkeypatch.setattr(_inference, "detect_in_images", detect_in_images)
    monkeypatch.setattr(_adaptive_search, "search_frames", _video_search._search_all_frames)
