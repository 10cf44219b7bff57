import numpy as np
from PIL import Image

from helpers import layouts
from mlf_kelm_jax.data import lisa
from mlf_kelm_jax.data.dataset import ImageFormat

FORMAT = ImageFormat(size=12, crop=True)


def test_load_gives_same_arrays_for_frames_and_crops(tmp_path):
    header = (
        "Filename;Annotation tag;Upper left corner X;Upper left corner Y;Lower right corner X;Lower right corner Y;"
        "Occluded,On another road;Origin track"
    )
    frames, crops = [header], [f"Crop;{header}"]
    (tmp_path / "crops").mkdir()
    for index in range(8):
        layouts.write_noise_image(tmp_path / f"frames/vid/{index}.png", index)
        for tag, box in ("yield", (1, 2, 11, 12)), ("stop", (10, 5, 22, 19)):
            Image.open(tmp_path / f"frames/vid/{index}.png").crop(box).save(tmp_path / f"crops/{tag}{index}.png")
            frames.append(f"vid\\{index}.png;{tag};{';'.join(map(str, box))};0,0;{index // 2}.avi")
            crops.append(f"{tag}{index}.png;{frames[-1]}")
    layouts.write_text(tmp_path / "frames/allAnnotations.csv", "\n".join(frames))
    layouts.write_text(tmp_path / "crops/crops.csv", "\n".join(crops))
    data = lisa.load(tmp_path / "frames", FORMAT)
    from_crops = lisa.load(tmp_path / "crops", FORMAT)
    np.testing.assert_equal((from_crops.train, from_crops.test), (data.train, data.test))
    assert data.class_names == ("stop", "yield")
    assert data.test.labels.tolist() == [1, 0, 1, 0]
    assert not set(data.train.groups) & set(data.test.groups)
