"""Small manifests. Keyword arguments go to the spec, unless `metadata` takes them."""

OCM = "cluster.open-cluster-management.io"
FAR_AHEAD = "2099-01-01T00:00:00Z"
_METADATA = ("namespace", "labels", "annotations", "uid", "deletionTimestamp")


def manifest(api_version, kind, name, status=None, **spec):
    metadata = {"name": name} | {field: spec.pop(field) for field in _METADATA if field in spec}
    body = {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
    return body | ({"status": status} if status else {})


def pod(name, cpu=None, *, phase=None, requests=None, **spec):
    requests = requests or ({} if cpu is None else {"cpu": cpu})
    containers = [{"name": "main", "resources": {"requests": requests}}]
    return manifest("v1", "Pod", name, {"phase": phase}, containers=containers, **spec)


def threshold(pods=None, **requests):
    return {"resourceCounts": None if pods is None else {"pod": pods}, "resourceRequests": requests}


def throttle(name="t", *, match=None, overrides=(), namespaces=None, **limits):
    term = {"podSelector": {"matchLabels": match or {}}}
    if namespaces is not None:
        term["namespaceSelector"] = {"matchLabels": namespaces}
    return manifest(
        "schedule.k8s.everpeace.github.com/v1alpha1",
        "Throttle" if namespaces is None else "ClusterThrottle",
        name,
        throttlerName="kube-throttler",
        selector={"selectorTerms": [term]},
        threshold=threshold(**limits),
        temporaryThresholdOverrides=list(overrides),
    )


def namespace(name, **labels):
    return manifest("v1", "Namespace", name, labels=labels)


def priority_class(name, value, **fields):
    return manifest("scheduling.k8s.io/v1", "PriorityClass", name) | {"value": value, **fields}


def ocm_hub(*clusters):
    """A set of all clusters, bound to the default namespace, and these clusters."""
    everything = {"selectorType": "LabelSelector", "labelSelector": {}}
    return [
        manifest(f"{OCM}/v1beta2", "ManagedClusterSet", "all", clusterSelector=everything),
        manifest(f"{OCM}/v1beta2", "ManagedClusterSetBinding", "all", clusterSet="all"),
        *(managed_cluster(c) if isinstance(c, str) else c for c in clusters),
    ]


def managed_cluster(name, *, cpu=None, status=None, **spec):
    sizes = {} if cpu is None else {"capacity": {"cpu": cpu}, "allocatable": {"cpu": cpu}}
    return manifest(f"{OCM}/v1", "ManagedCluster", name, sizes | (status or {}), **spec)


def placement(name, count=None, *, match=None, **spec):
    if match:
        spec["predicates"] = [
            {"requiredClusterSelector": {"labelSelector": {"matchLabels": match}}}
        ]
    return manifest(f"{OCM}/v1beta1", "Placement", name, numberOfClusters=count, **spec)


def placement_decision(owner, *clusters):
    status = {"decisions": [{"clusterName": name} for name in clusters]}
    labels = {f"{OCM}/placement": owner}
    return manifest(f"{OCM}/v1beta1", "PlacementDecision", f"{owner}-1", status, labels=labels)


def add_on_score(cluster, value, valid_until=None):
    status = {"scores": [{"name": "s", "value": value}], "validUntil": valid_until}
    return manifest(f"{OCM}/v1alpha1", "AddOnPlacementScore", "r", status, namespace=cluster)


def member(name, *, heartbeat=FAR_AHEAD, status=None, **spec):
    conditions = [{"type": kind, "status": "True"} for kind in ("Joined", "Healthy")]
    agent = {"type": "MemberAgent", "lastReceivedHeartbeat": heartbeat, "conditions": conditions}
    status = {"agentStatus": [agent]} | (status or {})
    return manifest("cluster.kubernetes-fleet.io/v1beta1", "MemberCluster", name, status, **spec)


def crp(name, count=None, *, match=None, policy=None, **spec):
    policy = dict(policy or {})
    if count is not None:
        policy |= {"placementType": "PickN", "numberOfClusters": count}
    if match:
        terms = {"clusterSelectorTerms": [{"labelSelector": {"matchLabels": match}}]}
        affinity = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
        policy["affinity"] = {"clusterAffinity": affinity}
    group = "placement.kubernetes-fleet.io/v1"
    return manifest(group, "ClusterResourcePlacement", name, policy=policy, **spec)


def karmada_cluster(name, cpu=100, used=0, *, pods=10000, **spec):
    status = {
        "apiEnablements": [{"groupVersion": "apps/v1", "resources": [{"kind": "Deployment"}]}],
        "resourceSummary": {"allocatable": {"cpu": cpu, "pods": pods}, "allocated": {"cpu": used}},
    }
    return manifest("cluster.karmada.io/v1alpha1", "Cluster", name, status, **spec)


def modelled_cluster(name, nodes, cpu, used=0):
    """Its resource models have one grade, of so many free nodes with so many CPUs each."""
    body = karmada_cluster(name, nodes * cpu + used, used)
    body["spec"]["resourceModels"] = [{"grade": 1, "ranges": [{"name": "cpu", "min": cpu}]}]
    body["status"]["resourceSummary"]["allocatableModelings"] = [{"grade": 1, "count": nodes}]
    return body


DYNAMIC = {
    "replicaDivisionPreference": "Weighted",
    "weightPreference": {"dynamicWeight": "AvailableReplicas"},
}
STATIC = {"replicaDivisionPreference": "Weighted"}
DUPLICATED = {"replicaSchedulingType": "Duplicated"}


def binding(name, replicas, cpu=1, *, scheduling=DYNAMIC, placement=None, **spec):
    return manifest(
        "work.karmada.io/v1alpha2",
        "ResourceBinding",
        name,
        resource={"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
        replicas=replicas,
        replicaRequirements={"resourceRequest": {"cpu": cpu}},
        placement={"replicaScheduling": scheduling} | (placement or {}),
        **spec,
    )


def controller(kind, name, cpu=1, *, pod_labels=None, **spec):
    labels = {"app": name} | (pod_labels or {})
    template = {"metadata": {"labels": labels}, "spec": pod("", cpu)["spec"]}
    if kind != "Job":
        spec["selector"] = {"matchLabels": {"app": name}}
    return manifest(
        "batch/v1" if kind == "Job" else "apps/v1", kind, name, template=template, **spec
    )


def propagation_policy(name, *clusters, selects=None, kind="PropagationPolicy", **spec):
    selector = {"apiVersion": "apps/v1", "kind": "Deployment"} | (selects or {})
    placement = {"clusterAffinity": {"clusterNames": list(clusters)}, "replicaScheduling": {}}
    spec = {"resourceSelectors": [selector], "placement": placement} | spec
    return manifest("policy.karmada.io/v1alpha1", kind, name, **spec)


GODEL, COSCHEDULING = "scheduling.godel.kubewharf.io", "scheduling.x-k8s.io"


def pod_group(name, least, *, group=GODEL, **spec):
    return manifest(f"{group}/v1alpha1", "PodGroup", name, minMember=least, **spec)


def in_gang(name):
    return {"annotations": {"godel.bytedance.com/pod-group-name": name}}


def gang(name, size, least=None, cpu=None, **spec):
    members = (pod(f"{name}{n}", cpu, **in_gang(name), **spec) for n in range(size))
    return [pod_group(name, size if least is None else least), *members]


KUEUE = "kueue.x-k8s.io"


def cluster_queue(name, cohort="c", *, reclaim=None, within=None, weight=None, **spec):
    """With its flavor and LocalQueue. `cpu=(4, 2, 1)` has a borrowing and a lending limit."""
    quotas = []
    for resource in [name for name in ("cpu", "memory", "pods") if name in spec]:
        given = spec.pop(resource)
        amounts = given if isinstance(given, tuple) else (given,)
        fields = zip(("nominalQuota", "borrowingLimit", "lendingLimit"), amounts, strict=False)
        quotas.append({"name": resource} | {field: n for field, n in fields if n is not None})
    flavor = spec.pop("flavor", "f")
    group = {
        "coveredResources": [quota["name"] for quota in quotas],
        "flavors": [{"name": flavor, "resources": quotas}],
    }
    preemption = {"reclaimWithinCohort": reclaim, "withinClusterQueue": within}
    preemption["borrowWithinCohort"] = spec.pop("borrow", None)
    spec = {
        "cohortName": cohort,
        "namespaceSelector": {},
        "resourceGroups": [group],
        "preemption": preemption,
        "fairSharing": {"weight": weight},
    } | spec
    return [
        manifest(f"{KUEUE}/v1beta2", "ResourceFlavor", flavor),
        manifest(f"{KUEUE}/v1beta2", "ClusterQueue", name, **spec),
        manifest(f"{KUEUE}/v1beta2", "LocalQueue", name, namespace="default", clusterQueue=name),
    ]


def in_share(name, **labels):
    return {"labels": {f"{KUEUE}/queue-name": name, **labels}}


def kueue(kind, name, **spec):
    return manifest(f"{KUEUE}/v1beta2", kind, name, **spec)


def cohort(name, parent=None, **quotas):
    groups = cluster_queue(name, **quotas)[1]["spec"]["resourceGroups"] if quotas else None
    return kueue("Cohort", name, parentName=parent, resourceGroups=groups)


def flavored_queue(name, flavors, **spec):
    """`flavors` has each one's quotas, as `cluster_queue` takes them. They need objects too."""
    each = [cluster_queue(name, flavor=f, **quotas)[1]["spec"] for f, quotas in flavors.items()]
    groups = [own["resourceGroups"][0] for own in each]
    group = groups[0] | {"flavors": [group["flavors"][0] for group in groups]}
    return cluster_queue(name, resourceGroups=[group], **spec)[1:]


def other_jobs(share):
    """Each asks for three cpus."""

    def template(cpu=1):
        return {"spec": pod("", cpu)["spec"]}

    inner = {"spec": {"parallelism": 1, "template": template()}}
    jobs = [{"name": n, "replicas": r, "template": inner} for n, r in (("lead", 1), ("rest", 2))]
    workers = {"groupName": "gpu", "replicas": 1, "numOfHosts": 2, "template": template()}
    cluster = {"headGroupSpec": {"template": template(0.5)}, "workerGroupSpecs": [workers]}
    roles = {"Master": {"template": template()}, "Worker": {"replicas": 2, "template": template()}}
    label = in_share(share)
    return [
        manifest("jobset.x-k8s.io/v1alpha2", "JobSet", "set", replicatedJobs=jobs, **label),
        manifest("ray.io/v1", "RayJob", "ray", rayClusterSpec=cluster, **label),
        manifest("kubeflow.org/v1", "PyTorchJob", "torch", pytorchReplicaSpecs=roles, **label),
    ]
