import shutil

import pytest

import distq
from tests.builders import placement_decision
from tests.docs.following import follow
from tests.support import ROOT

DECIDED = {"web": ["dublin", "ohio"], "search": ["milan"], "payments": ["dublin"]}


def test_the_hubs_tutorial_works_as_written(live, tmp_path, request):
    if shutil.which("kubectl") is None:
        is_required = request.config.getoption("--require-kubernetes")
        (pytest.fail if is_required else pytest.skip)("kubectl is not on PATH")
    for name in ("shop", "milan"):
        body = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        if name not in [each["metadata"]["name"] for each in live.list("v1", "Namespace")]:
            live.create(body)
    live.create(*distq.load(ROOT / "examples/ocm.yaml"))
    for name, clusters in DECIDED.items():
        page = placement_decision(name, *clusters)
        page["metadata"] |= {"namespace": "shop", "name": f"{name}-decision-1"}
        for decision in page["status"]["decisions"]:
            decision["reason"] = ""
        live.create(page)
    follow("hub.md", tmp_path, KUBECONFIG=str(live.server.admin_kubeconfig), HOME=str(tmp_path))
