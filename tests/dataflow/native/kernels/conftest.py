import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def oracle_on_one_thread():
    """BLAS's threads spin while they wait for each other, so on busy cores they are far slower."""
    with threadpool_limits(1, "blas"):
        yield
