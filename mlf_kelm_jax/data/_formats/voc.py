"""Pascal VOC: one XML file per image."""

from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from mlf_kelm_jax._io.csv_table import Row
from mlf_kelm_jax._io.filesystem import File, OnError
from mlf_kelm_jax.data._formats import box_listing, sidecars, xml_files
from mlf_kelm_jax.data._records import Listing
from mlf_kelm_jax.errors import InputError

FORMAT = "Pascal VOC"

_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")


def is_annotation_file(file: File) -> bool:
    """Returns whether an XML file has this format's marker: the tag <annotation>."""
    return xml_files.has_tag(file, "annotation")


def read_listing(annotation_files: Sequence[File], images: Sequence[File], on_error: OnError) -> Listing:
    """Reads the boxes. A file's name identifies its image, since its <filename> is stale after any renaming."""
    pairs, dataset_images = sidecars.pair_files(annotation_files, images, on_error)
    builder = box_listing.ListingBuilder(FORMAT, on_error)
    for file, image in pairs.items():
        for row in _read_objects(file):
            x_min, y_min, x_max, y_max = map(row.parse_number, _CORNER_TAGS)
            corners = x_min - 1, y_min - 1, x_max, y_max  # VOC counts pixels from 1, and includes both corners.
            builder.add_box(image, row.get_text("name"), corners, box_listing.parse_image_size(row), row)
    return builder.build(dataset_images)


def _read_objects(file: File) -> Iterator[Row]:
    root = xml_files.parse_file(file)
    root_tag = root.tag.rpartition("}")[2]
    if root_tag != "annotation":
        raise InputError(f"{file} is not in Pascal VOC format: its root tag is <{root_tag}>, not <annotation>.")
    image_size = {tag: _find_text(root, "size", tag) for tag in ("width", "height")}
    for number, element in enumerate(root.iterfind("{*}object"), 1):
        corners = {tag: _find_text(element, "bndbox", tag) for tag in _CORNER_TAGS}
        yield Row({"name": _find_text(element, "name"), **corners, **image_size}, file, number, "object")


def _find_text(element: ElementTree.Element, *tags: str) -> str:
    """Returns the text at a path of `tags`, in any namespace."""
    return element.findtext("/".join(f"{{*}}{tag}" for tag in tags), "").strip()
