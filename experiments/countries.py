"""Builds the classifiers of `mlf-kelm detect --country` from official drawings, on the pretrained CNN.

  python -m experiments.countries --drawings=DRAWINGS --output_dir=mlf_kelm_jax/models/countries

Each `index.csv` below DRAWINGS lists drawings with the columns path, country, code and name. A country's drawings are
the files of one directory. An existing CODE.npz is replaced.
"""

from collections.abc import Sequence

from absl import flags

from experiments import launch
from experiments.national import building
from mlf_kelm_jax import countries


def main(arguments: Sequence[str] | None = None) -> None:
    definitions = launch.Flags()
    definitions.add(flags.DEFINE_list, "drawings", None, "Directories with an index.csv, at any depth.", required=True)
    definitions.add(flags.DEFINE_string, "output_dir", None, "The directory for the files.", required=True)
    definitions.add(flags.DEFINE_list, "country", ",".join(countries.CODES), "The countries to build.")
    definitions.add(flags.DEFINE_integer, "seed", 0, "For the renders, the numbers and the centres.", lower_bound=0)
    launch.main(
        __doc__,
        definitions,
        lambda options: building.build_countries(**options),
        arguments,
        to_resume="The finished countries are saved. Name the others with --country.",
        use_compilation_cache=True,
    )


if __name__ == "__main__":
    main()
