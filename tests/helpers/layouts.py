"""Tiny synthetic datasets in the layouts that the readers accept."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from mlf_kelm_jax.data import folders, synthetic

HEADER = "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId"
# 10 sorts before 2 as text, which catches labels taken from the order of directories.
CLASSES = (0, 2, 10)
TRAIN = [(label, track, frame) for label in CLASSES for track in range(2) for frame in range(2)]
TEST = [10, 0, 2, 2]


def write_text(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode())
    return path


def write_noise_image(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (20, 24, 3), np.uint8)).save(path)


def write_official_gtsrb(root, training="GTSRB/Final_Training/Images"):
    for label in CLASSES:
        directory, lines = root / training / f"{label:05}", [HEADER]
        for key in (key for key in TRAIN if key[0] == label):
            name = f"{key[1]:05}_{key[2]:05}.ppm"
            write_noise_image(directory / name, key)
            lines.append(f"{name};24;20;2;3;22;17;{label}")
        write_text(directory / f"GT-{label:05}.csv", "\n".join(lines))
    lines = [HEADER]
    for index, label in enumerate(TEST):
        write_noise_image(root / f"GTSRB/Final_Test/Images/{index:05}.ppm", 100 + index)
        lines.append(f"{index:05}.ppm;24;20;2;3;22;17;{label}")
    write_text(root / "GT-final_test.csv", "\n".join(lines))
    unlabelled = "\n".join(line.rpartition(";")[0] for line in lines)
    write_text(root / "GTSRB/Final_Test/Images/GT-final_test.test.csv", unlabelled)
    return root


def write_gtsrb_archives(root, source):
    root.mkdir(parents=True, exist_ok=True)
    parts = {
        "GTSRB_Final_Training_Images.zip": "GTSRB/Final_Training/**/*.*",
        "GTSRB_Final_Test_Images.zip": "GTSRB/Final_Test/**/*.*",
        "GTSRB_Final_Test_GT.zip": "*.csv",
    }
    for name, pattern in parts.items():
        with zipfile.ZipFile(root / name, "w") as archive:
            for path in source.glob(pattern):
                archive.write(path, path.relative_to(source))
    return root


def write_kaggle_gtsrb(root):
    train = [(f"Train/{key[0]}/{key[0]:05}_{key[1]:05}_{key[2]:05}.png", key[0], key) for key in reversed(TRAIN)]
    test = [(f"Test/{index:05}.png", label, 100 + index) for index, label in enumerate(TEST)]
    for name, rows in ("Train", train), ("Test", test):
        lines = ["Width,Height,Roi.X1,Roi.Y1,Roi.X2,Roi.Y2,ClassId,Path"]
        for path, label, seed in rows:
            write_noise_image(root / path, seed)
            lines.append(f"24,20,2,3,22,17,{label},{path}")
        write_text(root / f"{name}.csv", "\n".join(lines))
    write_noise_image(root / "Meta/0.png", 0)
    return root


def draw_sign(label, seed):
    """Returns a synthetic sign with a random background, rotation and brightness."""
    rng = np.random.default_rng([label, seed])
    image = Image.fromarray(rng.integers(0, 256, (2, 2, 3), np.uint8)).resize((40, 40))
    drawing = synthetic.draw(label).resize((40, 40)).rotate(rng.uniform(-8, 8))
    image.paste(drawing, mask=drawing)
    return Image.fromarray((np.asarray(image) * rng.uniform(0.3, 1)).astype(np.uint8))


def write_signs(root, labels_by_path):
    """Saves a different image at each path, of the synthetic class that the path maps to."""
    root = Path(root)
    for path, label in labels_by_path.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        draw_sign(label, zlib.crc32((root.name + path).encode())).save(root / path)
    return root


def write_class_directories(root, count=2, labels_by_name=None):
    labels_by_name = labels_by_name or {"a": 0, "b": 5, "c": 9}
    paths = {f"{name}/{name}{n}.png": label for name, label in labels_by_name.items() for n in range(count)}
    return write_signs(root, paths)


def touch_files(*paths):
    """Creates empty files, which suffice for a listing."""
    for path in paths:
        write_text(path, "")


def write_zip(path, directory, format_member=str):
    """Zips the content of `directory`, with each member's name passed through `format_member`."""
    with zipfile.ZipFile(path, "w") as archive:
        for file in Path(directory).rglob("*.*"):
            archive.writestr(format_member(file.relative_to(directory).as_posix()), file.read_bytes())
    return path


def list_labels(source, *arguments, **options):
    """Returns the label of each listed image, by its path from the working directory."""
    entries = folders.listing(source, *arguments, **options)
    return {entry.path.resolve().relative_to(Path.cwd()).as_posix(): entry.label for entry in entries}


def load_images(source, image_format):
    return folders.load(folders.listing(source), image_format)[0].images
