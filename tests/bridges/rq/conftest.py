import pytest

import distq


@pytest.fixture
def one_slot(scheduler):
    scheduler.apply(distq.pool("p", slots=1))
    return scheduler
