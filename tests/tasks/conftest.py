import pytest

from tests.tasks.driving import Partition


@pytest.fixture
def partition(real, clock):
    """One with no distq worker, unless the test steps it. It must end with a clean audit."""
    with Partition(real, clock) as partition:
        yield partition
        assert partition.violations() == []
