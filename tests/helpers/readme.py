"""Runs the README's commands as typed, and compares what they print: `python tests/helpers/readme.py`.

The commands are the lines that start with `$ ` in its `console` blocks. The package must be installed. `.ci/run` runs
the commands that install and test it, and the tests run its Python example.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

README_PATH = Path(__file__).parents[2] / "README.md"
# Every decimal in the outputs is a percentage. Rounding on another CPU can change one image's prediction, which is 0.15
# points of the demo's 672 test images, or 0.25 of 400 rendered ones. All other text, integers included, must match.
TOLERANCE = 0.3
_DECIMAL = re.compile(r"\d+\.\d+")


def parse_commands(markdown):
    """Yields each command in the `console` blocks of `markdown`, with the output that follows it."""
    for block in re.findall(r"```console\n(.*?)```", markdown, re.DOTALL):
        for transcript in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, output = transcript.partition("\n")
            yield command, output


def outputs_match(actual, expected):
    """Returns whether two outputs are equal, apart from whitespace and a difference of `TOLERANCE` in each decimal."""
    if _DECIMAL.sub("#", actual).split() != _DECIMAL.sub("#", expected).split():
        return False
    pairs = zip(_DECIMAL.findall(actual), _DECIMAL.findall(expected), strict=True)
    return all(abs(float(actual_value) - float(expected_value)) <= TOLERANCE for actual_value, expected_value in pairs)


def main():
    with tempfile.TemporaryDirectory() as directory:
        for command, expected in parse_commands(README_PATH.read_text(encoding="utf-8")):
            print(f"$ {command}", flush=True)
            actual = subprocess.check_output(command, shell=True, cwd=directory, encoding="utf-8")
            print(actual, end="", flush=True)
            if not outputs_match(actual, expected):
                sys.exit(f"The README shows another output:\n{expected}")


if __name__ == "__main__":
    main()
