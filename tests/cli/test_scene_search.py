"""Interrupts, resumes and distributes `detect`. A mock detects the squares of three plain colours."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import cli, clips, squares
from helpers.squares import draw_squares
from mlf_kelm_jax._io.journal import Journal
from mlf_kelm_jax.scenes import _inference, video

# The output directories lie in the input directory, where a resumed run must not take their files for inputs.
FLAGS = [f"--{flag}=in/out/{flag}" for flag in ("annotated", "crops", "coco", "yolo")]
COMMAND = ["detect", "--format=csv", "in", *FLAGS]


@pytest.fixture(autouse=True)
def input_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_inference, "FILES_PER_CHUNK", 2)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    squares.mock_models(monkeypatch)
    squares.write_inputs()
    Path("in/b.jpg").touch()


def read_files(directory):
    return {path.as_posix(): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def run_interrupted(arguments, should_interrupt):
    """Runs a command that gets Ctrl-C just before it records the first result for which `should_interrupt`."""
    append = Journal.append

    def append_or_interrupt(journal, result, **options):
        if should_interrupt(journal, result):
            monkeypatch.undo()
            raise KeyboardInterrupt
        append(journal, result, **options)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(Journal, "append", append_or_interrupt)
        assert cli.run(*arguments)[0] == 130


def interrupt_after(completed_count, arguments=COMMAND):
    run_interrupted(arguments, lambda journal, result: result.is_last and journal.completed_count == completed_count)


def run_reference():
    """Returns the output and the files of an uninterrupted run in this process, and deletes the files."""
    output, files = cli.run(*COMMAND), read_files("in/out")
    assert output[0] == 1 and "in/b.jpg is empty" in output[2]
    assert not [path for path in files if "/." in path]
    shutil.rmtree("in/out")
    return output, files


def run_in_subprocess(arguments, fatal_width=None, **options):
    command = [sys.executable, "-c", f"from helpers import squares; squares.run_main({fatal_width})", *arguments]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[1:3]))}
    return subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True, **options)


def test_resume_equals_uninterrupted_run():
    expected_output, expected_files = run_reference()
    for completed_count in 0, 2, 3, 6:
        interrupt_after(completed_count, [*COMMAND, "--resume"])
    assert cli.run(*COMMAND, "--resume") == expected_output
    assert read_files("in/out") == expected_files


@pytest.mark.slow
def test_resume_after_kill_equals_uninterrupted_run():
    expected_output, expected_files = run_reference()
    assert run_in_subprocess(COMMAND, fatal_width=200).returncode == -signal.SIGKILL
    assert cli.run(*COMMAND, "--resume") == expected_output
    assert read_files("in/out") == expected_files


@pytest.mark.slow
def test_closed_stdout_does_not_truncate_output_directories():
    (expected_status, _, expected_stderr), expected_files = run_reference()
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "wb") as closed_pipe:
        process = run_in_subprocess(COMMAND, stdout=closed_pipe)
    assert (process.returncode, process.stderr) == (expected_status, expected_stderr)
    assert read_files("in/out") == expected_files


@pytest.mark.slow
def test_cluster_with_killed_worker_equals_one_process(tmp_path):
    from helpers import cluster

    draw_squares(cluster.FATAL_IMAGE_SIZE, red=(2, 2)).save("in/day 2/fatal.png")
    expected_output, expected_files = run_reference()
    (kill_path := tmp_path / "kill").touch()
    with contextlib.chdir("in"):  # The workers have another working directory.
        local_cluster = cluster.start_cluster(processes=True)
    with local_cluster, local_cluster.get_client() as client:
        client.register_plugin(cluster.DetectionMock(kill_path))
        assert cli.run(*COMMAND, f"--scheduler={local_cluster.scheduler_address}") == expected_output
    assert not kill_path.exists()
    assert read_files("in/out") == expected_files


def test_resume_keeps_corrections_of_finished_images():
    interrupt_after(2)
    Path("in/out/yolo/labels/train/a-2.txt").write_text("corrected")
    cli.run(*COMMAND, "--resume")
    assert Path("in/out/yolo/labels/train/a-2.txt").read_text() == "corrected"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "add --resume"),
        (["--resume", "--min_score=0.5"], "--min_score (0.7 then, 0.5 now)"),
        (["--resume", "--every=2"], "--every (unset then, 2 now)"),
        (["--resume", "--model=in/a.png"], "differs in --model"),
        (["--resume", "--detector=in/a.png"], "differs in --detector"),
        (["--resume", "--yolo=other"], "--yolo (in/out/yolo then, other now)"),
    ],
)
def test_resume_rejects_other_flags(flags, message):
    arguments = ["detect", "in/day 2", *FLAGS]
    interrupt_after(1, arguments)
    expected_files = read_files(".")
    status, stdout, stderr = cli.run(*arguments, *flags)
    assert (status, stdout) == (1, "") and message in stderr
    assert read_files(".") == expected_files


def test_resume_rejects_modified_input():
    interrupt_after(1, arguments := ["detect", "in/day 2", "--crops=out", "--resume"])
    draw_squares().save("in/day 2/a.jpg")
    assert "differs in the input files" in cli.run(*arguments)[2]


def test_resume_needs_output_directory():
    assert "--resume needs --annotated" in cli.run("detect", "in", "--resume")[2]


def test_interrupted_video_keeps_finished_signs():
    frames = [draw_squares(red=(40, 40))] * 5 + [draw_squares()] * 30 + [draw_squares(lime=(40, 40))] * 40
    clips.write(Path("two.mp4"), [*frames, *[draw_squares()] * 30])
    run_interrupted(["detect", "two.mp4", *FLAGS], lambda journal, result: any(row["start"] for row in result.rows))
    [annotations_path] = Path("in/out/coco").rglob("*.json")
    assert json.loads(annotations_path.read_text())["annotations"][0]["bbox"] == [40, 40, 24, 24]
    assert next(Path("in/out/yolo").rglob("two-00000000ms.txt")).read_text().startswith("0 ")
    assert Path("in/out/crops/Stop/two-00000000ms-1.png").exists()
    assert len(list(video.frames("in/out/annotated/two.mp4"))) > 75


def test_resume_continues_video_at_checkpoint(monkeypatch):
    frames = [draw_squares((64, 48), **{colour: (8, 8)}) for colour in ("red", "grey", "lime", "grey")]
    clips.write(Path("two.mp4"), [frames[0]] * 4 + [frames[1]] * 30 + [frames[2]] * 4 + [frames[3]] * 15, rate=10)
    arguments = ["detect", "two.mp4", *FLAGS[1:]]
    expected_output, expected_files = cli.run(*arguments), read_files("in/out")
    shutil.rmtree("in/out")
    run_interrupted(arguments, lambda journal, result: result.is_last)
    searched_images = []
    squares.mock_models(
        monkeypatch, lambda model, image: searched_images.append(image) or squares.detect_squares(model, image)
    )
    assert cli.run(*arguments, "--resume") == expected_output
    assert read_files("in/out") == expected_files
    assert 0 < len(searched_images) < 30


@pytest.mark.parametrize("name", ["plate.png", "plate.mp4"])
def test_plate_names_its_sign(name):
    image = draw_squares(red=(40, 20), blue=(100, 20))
    image.paste("lime", (40, 46, 64, 56))
    image.save("plate.png")
    clips.write(Path("plate.mp4"), [image] * 4)
    rows = map(json.loads, cli.run("detect", "--format=jsonl", name)[1].splitlines())
    assert [(row["label"], row["sign_id"], row["parent_id"]) for row in rows] == [(0, 1, None), (1, 2, 1), (2, 3, None)]
