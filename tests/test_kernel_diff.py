from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.target import AARCH64
from tests.kernel_diff import differences


def record(**formulas):
    variants = {}
    for name, formula in formulas.items():
        k = Builder("kernel", AARCH64)
        k.return_(formula(k.next_word()))
        variants[f"{name} {{}}"] = k.finish()
    return {"machine": [AARCH64.triple, AARCH64.cpu, AARCH64.features], "variants": variants}


def test_only_kernels_whose_machine_code_differs_are_listed():
    before = record(
        moved=lambda x: x + 2, edited=lambda x: x * 3, old=lambda x: -x, named=lambda x: x << 5
    )
    after = record(
        moved=lambda x: x + 1 + 1, edited=lambda x: x * 5, young=abs, renamed=lambda x: x << 5
    )
    lines = [line.split(" (")[0] for line in differences(before, after)]
    assert lines == ["edited: 1 changed", "old: 1 gone", "young: 1 new"]
