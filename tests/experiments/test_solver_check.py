from unittest import mock

import numpy as np
import pytest

from experiments import solver_check
from helpers import command
from helpers.oracles import error, kernel_ridge
from mlf_kelm_jax import kelm, recognizer
from mlf_kelm_jax.data.dataset import ImageFormat

pytestmark = pytest.mark.slow


@pytest.fixture
def workdir(tmp_path_factory):
    return command.copy_small_run(tmp_path_factory)


def run_solver_check(workdir, *flags):
    stdout, _ = command.call_main(
        solver_check.main, *command.SMALL_RUN_FLAGS, f"--workdir={workdir}", "--gammas=0.3", "--cs=1,100", *flags
    )
    return stdout


def test_main_reports_known_solver_error(workdir):
    def fit_with_wrong_c(*arrays, fit=kelm.fit, **settings):
        return fit(*arrays, **settings | {"c": 1.0})

    with mock.patch.object(kelm, "fit", fit_with_wrong_c):
        stdout = run_solver_check(workdir)
    model, dataset = (
        recognizer.load(workdir / "model.npz"),
        command.load_synthetic_signs(ImageFormat(), tracks=6, seed=0),
    )
    train, queries = (command.extract_scaled_features(model, split.images) for split in (dataset.train, dataset.test))
    targets = np.eye(14)[dataset.train.labels]
    scores_c1, scores_c100 = (kernel_ridge(train, targets, queries, 0.3, c) for c in (1, 100))

    assert stdout.startswith("504 rows of 252 features")
    _, _, row_c1, row_c100 = command.parse_table_rows(stdout)
    assert (row_c1[:2], row_c100[:2]) == (["0.3", "1"], ["0.3", "100"])
    assert float(row_c1[-2]) < 0.5 and row_c1[-1] == "0"
    assert float(row_c100[-2]) == pytest.approx(100 * error(scores_c1, scores_c100), rel=0.01)
    assert int(row_c100[-1]) == np.sum(scores_c1.argmax(1) != scores_c100.argmax(1))


def test_main_subsample_without_reference(workdir):
    stdout = run_solver_check(workdir, "--rows=50", "--noreference")
    assert stdout.startswith("50 rows")
    assert command.parse_table_rows(stdout)[2][-2:] == ["", ""]


def test_main_does_not_modify_model(workdir):
    expected = (workdir / "model.npz").read_bytes()
    run_solver_check(workdir, "--rows=50", "--noreference")
    assert (workdir / "model.npz").read_bytes() == expected
