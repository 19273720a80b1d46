"""What is compared between twins: the same workload, once for each scheduler."""


def stop(process):
    process.terminate()
    process.wait(60)


def listed(live, api_version, kind, namespace):
    return {
        item["metadata"]["name"]: item
        for item in live.list(api_version, kind)
        if item["metadata"]["namespace"] == namespace
    }


def conditions(body):
    return {
        c["type"]: (c["status"], c["reason"], c["message"])
        for c in body.get("status", {}).get("conditions", ())
    }


def events(live, namespace):
    return {
        (e["involvedObject"]["kind"], e["involvedObject"]["name"], e["type"], e["reason"])
        for e in listed(live, "v1", "Event", namespace).values()
    }


def until_alike(live, read, reference, *others):
    """Each of the other namespaces comes to read as the reference does."""

    def differences():
        expected = read(live, reference)
        return {
            (other, key): {"expected": expected.get(key), "found": found.get(key)}
            for other, found in ((other, read(live, other)) for other in others)
            for key in expected | found
            if expected.get(key) != found.get(key)
        }

    live.until(differences, {})
