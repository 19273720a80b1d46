import fakeredis

import distq


def test_every_public_name_resolves():
    assert all(getattr(distq, name).__name__ == name for name in distq.__all__)
    assert distq.WorkQueue(fakeredis.FakeRedis(), "empty")
