import pytest

from experiments import launch, pipeline
from helpers import command, layouts
from mlf_kelm_jax.errors import InputError


def make_run(workdir, *flags):
    options = launch.define_run_flags().parse([*command.SMALL_RUN_FLAGS, f"--workdir={workdir}", *flags])
    return pipeline.Run(launch.start_run(options))


def test_run_detects_gtsrb_layout(tmp_path):
    data_directory = layouts.write_official_gtsrb(tmp_path / "data")
    run = make_run(tmp_path, f"--cache_dir={tmp_path}", f"--data_dir={data_directory}", "--mirror")
    assert (run.dataset.name, len(run.mirrored)) == ("GTSRB", 43)


def test_run_rejects_workdir_inside_data_dir(tmp_path):
    with pytest.raises(InputError, match=r"--workdir=.* is inside --data_dir="):
        make_run(tmp_path / "run", f"--data_dir={tmp_path}")
