"""CVAT for images: one XML file with an element for each image, which contains its labelled shapes."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from mlf_kelm_jax._io import filesystem
from mlf_kelm_jax._io.csv_table import Row
from mlf_kelm_jax._io.filesystem import Directory, File, OnError
from mlf_kelm_jax.data._formats import box_listing, paths, xml_files
from mlf_kelm_jax.data._records import Listing
from mlf_kelm_jax.errors import InputError

FORMAT = "CVAT"

# The attributes that locate each kind of shape that has an area.
_SHAPE_ATTRIBUTES = {
    "box": ("xtl", "ytl", "xbr", "ybr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "mask": ("left", "top", "width", "height"),
    "polygon": (),
}


def is_annotation_file(file: File) -> bool:
    """Returns whether a file has this format's marker: XML with the tag <annotations>."""
    return filesystem.get_suffix(file.name) == ".xml" and xml_files.has_tag(file, "annotations")


def find_external_files(directory: Directory) -> list[File]:
    """Returns the CVAT files that are beside images/, if `directory` is images/ or a subset in it."""
    for candidate in directory, directory.parent:
        if paths.IMAGE_DIRECTORY.fullmatch(candidate.name):
            return list(filter(is_annotation_file, candidate.parent.list_files(max_depth=0)))
    return []


def read_listing(annotation_files: Sequence[File], images: Sequence[File], on_error: OnError) -> Listing:
    """Reads the bounds of each shape. If there are `images`, only the shapes of those count."""
    builder = box_listing.ListingBuilder(FORMAT, on_error)
    selected_paths = {filesystem.make_absolute(image.path) for image in images}
    dataset_images = []
    for file in annotation_files:
        elements = _list_image_elements(file)
        subset_directories = {child.name for child in file.directory.join("images").list_subdirectories()}
        image_rows = [
            _make_image_row(element, file, number, subset_directories) for number, element in enumerate(elements, 1)
        ]
        subsets = {}
        for element, image_row, image in zip(
            elements, image_rows, paths.resolve_image_paths(image_rows, "name", on_error), strict=True
        ):
            if not image or (selected_paths and filesystem.make_absolute(image.path) not in selected_paths):
                continue
            dataset_images.append(image)
            subsets[paths.parse_split_name(element.get("subset", ""))] = element.get("subset")
            for number, shape in enumerate(element, 1):
                row = _make_shape_row(shape, image_row, number)
                if shape.tag in _SHAPE_ATTRIBUTES:
                    image_size = box_listing.parse_image_size(image_row)
                    builder.add_box(image, row.get_text("label"), _parse_corners(row, shape.tag), image_size, row)
                elif shape.tag != "tag":
                    on_error(row.make_error(f"it is a <{shape.tag}>, which does not outline a sign"))
        if len(splits := [str(name) for split, name in subsets.items() if split]) > 1:
            raise InputError(
                f"{file} holds the splits {' and '.join(splits)}. Name the directory of one, such as "
                f"{file.directory.join(f'images/{splits[0]}')}."
            )
    return builder.build(dataset_images)


def _list_image_elements(file: File) -> list[ElementTree.Element]:
    root = xml_files.parse_file(file)
    if root.find("track") is not None:
        raise InputError(
            f'{file} is in the format "CVAT for video", which is not read. Export the task as "CVAT for images", '
            "with its images."
        )
    return root.findall("image")


def _make_image_row(element: ElementTree.Element, file: File, number: int, subset_directories: set[str]) -> Row:
    cells = {key: element.get(key, "").strip() for key in ("name", "width", "height")}
    # A project's export has one directory of images for each subset, and their names may repeat.
    if (subset := element.get("subset")) in subset_directories:
        cells["name"] = f"images/{subset}/{cells['name']}"
    return Row(cells, file, number, "image number")


def _make_shape_row(shape: ElementTree.Element, image_row: Row, number: int) -> Row:
    cells = {key: shape.get(key, "").strip() for key in ("label", *_SHAPE_ATTRIBUTES.get(shape.tag, ()))}
    cells["rotation"] = shape.get("rotation") or "0"
    if shape.tag == "polygon":
        coordinates = re.split("[,;]", shape.get("points", ""))
        cells |= {f"coordinate {position}": text.strip() for position, text in enumerate(coordinates, 1)}
    return Row(cells, image_row.file, f"{number} of {image_row.cells['name']}", "shape")


def _parse_corners(row: Row, tag: str) -> box_listing.Corners:
    if tag == "polygon":
        coordinates = [row.parse_number(column) for column in row.cells if column.startswith("coordinate")]
        if len(coordinates) % 2:
            raise row.make_error("points is not a list of x and y")
        return box_listing.compute_bounds(coordinates)
    x, y, third, fourth = map(row.parse_number, _SHAPE_ATTRIBUTES[tag])
    corners = {
        "box": (x, y, third, fourth),
        "ellipse": (x - third, y - fourth, x + third, y + fourth),
        "mask": (x, y, x + third, y + fourth),
    }[tag]
    return box_listing.compute_rotated_bounds(corners, row.parse_number("rotation"), is_ellipse=tag == "ellipse")
