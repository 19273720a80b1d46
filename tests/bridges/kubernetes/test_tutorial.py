"""The tutorial's own test has a practice hub. This server has upstream's CRDs, if any are here."""

import subprocess

from tests.support import ROOT, program


def test_the_hub_tutorials_example_applies_as_it_is(live, tmp_path):
    options = f"--kubeconfig={live.server.admin_kubeconfig}", f"--cache-dir={tmp_path}"
    example = "--validate=strict", "-f", ROOT / "examples/ocm.yaml"
    subprocess.run([program("kubectl"), *options, "apply", *example], check=True)
    assert len(live.list("cluster.open-cluster-management.io/v1beta1", "Placement")) == 3
