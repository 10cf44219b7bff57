import pytest

from experiments import benchmark
from experiments.bench import cases
from mlf_kelm_jax.errors import InputError


def plan_groups(*flags):
    return cases.plan_case_groups(benchmark.define_flags().parse(flags))


def test_plan_case_groups_expands_sizes_over_models():
    groups = plan_groups("--stages=fit", "--models=a,b", "--rows=10,20@2,30x7")
    actual = [(group[0]["model"], group[0]["n"], group[0].get("synthetic_columns")) for group in groups]
    assert actual == [("a", 10, None), ("b", 10, None), ("b", 20, None), ("a", 30, 7)]


def test_plan_case_groups_applies_variants_only_to_the_package():
    flags = "--solvers=auto,cg", "--device_inputs", "--nobfloat16"
    [group] = plan_groups("--stages=fit", "--rows=10", "--peers=PyTorch", *flags)
    actual = [cases.describe_variant(case) for case in group]
    assert actual == ["no bfloat16", "device inputs, no bfloat16", "solver cg, no bfloat16", ""]


def test_plan_case_groups_derives_selection_sizes_from_rows():
    assert [group[0]["n"] for group in plan_groups("--stages=selection")] == [1000, 5000]


@pytest.mark.parametrize("flag", ["--stages=fitting", "--solvers=lu", "--rows=9x0", "--rows=0", "--batch_sizes=9x9"])
def test_plan_case_groups_names_invalid_value(flag):
    name, value = flag.split("=")
    with pytest.raises(InputError, match=f"{name} takes .* not '?{value}"):
        plan_groups(flag)
