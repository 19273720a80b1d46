"""A template for your own plugins. Load it with `distq worker --plugin my_plugins`."""

from typing import Any

import distq


@distq.cluster_filter("DataResidency")
def data_residency(workload: Any, clusters: Any) -> Any:
    """Keep a workload that is labelled with a residency in the region of that name."""
    residency = workload.labels.get("residency")
    return residency is None or clusters.label("region") == residency


@distq.prioritizer("Renewable", weight=2)
def renewable(workload: Any, clusters: Any) -> Any:
    """Prefer the clusters that run on renewable power."""
    return 100 * (clusters.label("power") == "renewable")
