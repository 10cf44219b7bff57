"""`python -m mlf_kelm_jax`."""

from mlf_kelm_jax.cli.main import main

if __name__ == "__main__":
    main()
