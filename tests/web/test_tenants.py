from urllib.parse import quote

import distq
from tests import builders as b


def test_a_tenant_has_the_limits_and_pauses_that_bear_on_it(stepped, real, serve):
    stepped.apply(
        distq.pool("workers"),
        distq.throttle("each", per="customer", count=1),
        distq.throttle("but-a", per="customer", count=9, selector="customer!=a"),
        distq.throttle("only-a", count=5, selector="customer=a"),
        distq.throttle("llm", rate="10/m", selector="team", share_by="team", shares={"ads": 0.5}),
        distq.tenant("customer", "idle", count=0, requests={"memory": "1Gi"}),
    )
    for number, customer in enumerate("abbb"):
        stepped.submit(job_id=f"j{number}", labels={"customer": customer})
    stepped.settle()
    stepped.apply(b.pod("p", labels={"customer": "a"}))
    for selector in ("customer=gone", "customer=a,kind=backfill", "customer notin (a, b, idle)"):
        distq.pause(real, selector)
    api = serve(real)

    page = api("tenants")
    assert (page["by"], page["labels"]) == ("customer", ["customer", "team"])
    rows = {row["value"]: row for row in page["items"]}
    loads = [(value, row["waiting"], row["running"]) for value, row in rows.items()]
    assert loads == [("b", 2, 1), ("a", 1, 1), ("gone", 0, 0), ("idle", 0, 0)]
    assert rows["a"]["oldest"] == "Pod/default/p"
    assert rows["idle"]["plan"] == {"count": 0, "requests": {"memory": "1Gi"}}
    assert [limit["name"] for limit in rows["a"]["limits"]] == [
        "Throttle/default/each for customer=a",
        "Throttle/default/only-a",
    ]
    assert {
        row["value"]: [(pause["selector"], pause["isPartial"]) for pause in row["pauses"]]
        for row in api("tenants?paused=true")["items"]
    } == {
        "a": [("customer=a,kind=backfill", True)],
        "gone": [("customer=gone", False), ("customer notin (a, b, idle)", False)],
    }
    assert [row["limits"][0]["share"] for row in api("tenants?by=team")["items"]] == [0.5]


def test_any_value_can_be_paused_and_resumed(real, serve):
    api = serve(real, allows_changes=True)
    for value in ("", " a, b ", 'x="(y)"\nz', "redis://a:b@c"):
        path = f"tenants/{quote(f'customer={value}', safe='')}"
        assert api("actions/pause-work", {"selector": api(path)["selector"]})["changed"] == 1
        (pause,) = api(path)["pauses"]
        assert not distq.pause(real, {"customer": value})
        for changed in (1, 0):
            assert api("actions/resume-work", {"selector": pause["selector"]})["changed"] == changed
    assert "everything" in api("actions/pause-work", {"selector": " "}, 400)["error"]
