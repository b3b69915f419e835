import pytest

from tests.nodes.microsoft.vendor import check_vendor
from tests.support import normal


@pytest.mark.parametrize(
    ("op_type", "constants", "attributes"),
    [
        ("Gelu", {}, {}),
        ("BiasGelu", {"bias": normal(5)}, {}),
        ("FastGelu", {}, {}),
        ("FastGelu", {"bias": normal(5)}, {}),
        ("QuickGelu", {}, {}),
        ("QuickGelu", {}, {"alpha": 1.0}),
    ],
)
def test_gelu_forms(op_type, constants, attributes):
    check_vendor(op_type, {"x": 3 * normal(2, 3, 5)}, constants, native=True, **attributes)
