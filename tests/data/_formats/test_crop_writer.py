from PIL import Image

from mlf_kelm_jax.data._formats import crop_writer, output_files


def test_write_crop_saves_margin_in_class_directory(tmp_path):
    image = output_files.ExportedImage("a", ".jpg", Image.new("RGB", (200, 100)))
    crop_writer.write_crop(tmp_path, image, (20, 20, 120, 50), "no", 1)
    crop_writer.write_crop(tmp_path, image, (0, 0, 30, 30), "../up", 2)
    actual = {path.relative_to(tmp_path).as_posix(): Image.open(path).copy().size for path in tmp_path.rglob("*.png")}
    assert actual == {"no/a-1.png": (120, 40), "．.／up/a-2.png": (35, 35)}
