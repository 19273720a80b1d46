import distq
from tests.builders import pod


async def test_the_calls_on_a_partition(client, aclient):
    assert await distq.asyncio.apply(aclient, [pod("a")], partition="p") == {
        "Pod/default/a": "created"
    }
    job = await distq.asyncio.submit(aclient, "os.getpid", job_id="j", partition="p")
    report = await distq.asyncio.status(aclient, partition="p")
    assert report.to_dict() == distq.status(client, partition="p").to_dict()
    assert (list(report.to_dict()["workloads"]), job.get_status()) == (
        ["Job/default/j", "Pod/default/a"],
        "created",
    )
    assert await distq.asyncio.delete(aclient, "Pod/a", partition="p") == ["Pod/default/a"]
