"""Writes one tiny synthetic detection dataset in each annotation format.

Each sign is a rectangle of its class's colour in a black image of 80 × 40, so a crop shows whether its box is exact.
"""

import json
import shutil
from pathlib import Path

from PIL import Image

from helpers.layouts import write_text
from mlf_kelm_jax.data import folders
from mlf_kelm_jax.data.dataset import ImageFormat

CROP_FORMAT = ImageFormat(8, colour=True, crop=True)
# A YAML parser would read `no` as false.
COLOURS = {"stop": (255, 0, 0), "no": (0, 255, 0)}
CLASS_NAMES = list(COLOURS)
SCENES = {"a": [("stop", 8, 4, 24, 20), ("no", 40, 10, 60, 30)], "b": [("no", 20, 20, 40, 36)], "c": []}
SIGNS = [("a", "stop"), ("a", "no"), ("b", "no")]
DATA_YAML = "train: ../train/images\nnames: [stop, no]\n"


def write_images(directory, scenes=SCENES):
    Path(directory).mkdir(parents=True, exist_ok=True)
    for stem, signs in scenes.items():
        image = Image.new("RGB", (80, 40))
        for label, *corners in signs:
            image.paste(COLOURS[label], corners)
        image.save(f"{directory}/{stem}.png")


def write_yolo(image_directory, label_directory, scenes=SCENES):
    write_images(image_directory, scenes)
    for stem, signs in scenes.items():
        lines = [
            f"{CLASS_NAMES.index(label)} {(x1 + x2) / 160} {(y1 + y2) / 80} {(x2 - x1) / 80} {(y2 - y1) / 40}"
            for label, x1, y1, x2, y2 in signs
        ]
        write_text(f"{label_directory}/{stem}.txt", "\n".join(lines))


def write_voc(image_directory, annotation_directory, scenes=SCENES):
    write_images(image_directory, scenes)
    for stem, signs in scenes.items():
        objects = "".join(
            f"<object><part><name>pole</name></part><name>{label}</name><bndbox><xmin>{x1 + 1}</xmin>"
            f"<ymin>{y1 + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}.0</ymax></bndbox></object>"
            for label, x1, y1, x2, y2 in signs
        )
        size = "<size><width>80</width><height>40</height></size>"
        text = f"<annotation><filename>old.jpg</filename>{size}{objects}</annotation>"
        write_text(f"{annotation_directory}/{stem}.xml", text)


def write_coco(image_directory, path, scenes=SCENES, **first_annotation_changes):
    """Also writes a crowd that covers the first image, and Roboflow's parent category."""
    write_images(image_directory, scenes)
    annotations = [
        {"image_id": image_id, "category_id": 5 + CLASS_NAMES.index(label), "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for image_id, signs in enumerate(scenes.values())
        for label, x1, y1, x2, y2 in signs
    ]
    annotations[0] |= first_annotation_changes
    annotations.append({"image_id": 0, "category_id": 5, "bbox": [0, 0, 80, 40], "iscrowd": 1})
    content = {
        "categories": [{"id": 0, "name": "signs"}, {"id": 6, "name": "no"}, {"id": 5, "name": "stop"}],
        "images": [{"id": n, "file_name": f"{stem}.png", "width": 80, "height": 40} for n, stem in enumerate(scenes)],
        "annotations": [annotation | {"id": 70 + n} for n, annotation in enumerate(annotations)],
    }
    write_text(path, json.dumps(content))


def write_gtsdb(image_directory, path):
    """Also writes a numbered subdirectory of crops, as the official archive has."""
    write_images(image_directory)
    write_images(f"{image_directory}/00", {"a": [], "d": []})
    lines = [
        f"{stem}.ppm;{x1};{y1};{x2 - 1};{y2 - 1};{CLASS_NAMES.index(label)}\n"
        for stem, signs in SCENES.items()
        for label, x1, y1, x2, y2 in signs
    ]
    write_text(path, "".join(lines))


def write_csv(image_directory, path):
    write_images(image_directory)
    rows = [f"{stem}.png,{','.join(map(str, sign))}" for stem, signs in SCENES.items() for sign in signs]
    write_text(path, "\n".join(["path,class,x1,y1,x2,y2", *rows, "c.png,,,,,"]))


def read_signs(source, **options):
    """Returns each sign's image stem and label, after checking that its box is exactly its rectangle."""
    entries = folders.listing(source, **options)
    for entry in entries:
        split, _ = folders.load([entry], CROP_FORMAT)
        assert (split.images == COLOURS[entry.label]).all()
        assert split.sizes[0] == (20 if entry.label == "no" else 16)
    return [(entry.path.stem, entry.label) for entry in entries]


def move_to_zip(source):
    """Replaces the directory set/ with data.zip, and returns the path of `source` in it."""
    shutil.make_archive("data", "zip", ".", "set")
    shutil.rmtree("set")
    return "data.zip" if source == "set" else f"data.zip/{source}"
