import yaml
from PIL import Image

from mlf_kelm_jax.data._formats import output_files, yolo_writer


def test_writer_uses_cvat_layout_with_normalised_boxes(tmp_path):
    yolo_writer.write_data_yaml(tmp_path, ["stop", "no"])
    image = output_files.ExportedImage("a", ".png", Image.new("RGB", (80, 40)))
    yolo_writer.write_image(tmp_path, image, [(20, 20, 40, 36)], [1])
    assert (tmp_path / "labels/train/a.txt").read_text() == "1 0.375000 0.700000 0.250000 0.400000\n"
    assert (tmp_path / "images/train/a.png").exists()
    actual = yaml.safe_load((tmp_path / "data.yaml").read_text())
    assert actual == {"train": "images/train", "val": [], "names": {0: "stop", 1: "no"}}
