import json

from PIL import Image

from mlf_kelm_jax.data._formats import coco_writer, output_files


def test_writer_uses_cvat_layout_with_one_based_ids(tmp_path):
    image = output_files.ExportedImage("a", ".png", Image.new("RGB", (80, 40)))
    records = [
        coco_writer.write_image(tmp_path, image._replace(stem="empty"), [], [], []),
        coco_writer.write_image(tmp_path, image, [(20, 10, 50, 36)], [1], [0.5]),
    ]
    coco_writer.write_annotations(tmp_path, ["stop", "no"], lambda: records)
    actual = json.loads((tmp_path / "annotations/instances_default.json").read_text())
    assert actual["images"][1] == {"id": 2, "file_name": "a.png", "width": 80, "height": 40}
    assert actual["annotations"][0].pop("segmentation") == []
    assert actual["annotations"] == [
        {"id": 1, "image_id": 2, "category_id": 2, "bbox": [20, 10, 30, 26], "area": 780, "iscrowd": 0, "score": 0.5}
    ]
    assert actual["categories"] == [{"id": 1, "name": "stop"}, {"id": 2, "name": "no"}]
    assert (tmp_path / "images/a.png").exists()
