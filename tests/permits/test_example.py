import pytest

import distq
from benchmarks import api
from tests.support import wait_for


@pytest.mark.usefixtures("server_url")
def test_jobs_and_web_requests_use_up_the_mock_apis_quota_and_get_no_429():
    """Every estimate is three times too low, and the headroom covers six calls in flight."""

    def is_used_up(client):
        rates = distq.status(client).to_dict()["throttles"]["Throttle/default/api"]["rates"]
        return any(rate["used"] > 189_000 for rate in rates)

    result = api.run(lambda client: wait_for(lambda: is_used_up(client), 90), 100, 4, 2, "low")
    assert result["jobs"] > 0 and result["web requests"] > 0 and result["tokens"] > 0.9 * api.TOKENS
    assert result["failed jobs"] == result["web errors"] == result["refused"] == 0
