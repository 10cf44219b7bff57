import subprocess
import sys

from helpers import command


def test_import_loads_submodules_lazily():
    script = "import sys, mlf_kelm_jax as m; print('jax' in sys.modules, m.data.splits.hold_out.__name__)"
    stdout = subprocess.check_output([sys.executable, "-c", script], env=command.ENVIRONMENT, text=True)
    assert stdout.split() == ["False", "hold_out"]
