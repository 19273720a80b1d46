"""Values that between them turn on every part of the chart."""

from helm_chart import EVERY_SYSTEM

import distq

_PEERS = [{"namespaceSelector": {"matchLabels": {"team": "ops"}}}]
_ON = {
    "kubernetes": EVERY_SYSTEM,
    "limits": [distq.pool("a", slots=1), distq.pool("b", slots=2)],
    "worker": {"extraArgs": ["--kube-qps", "50"]},
    "dashboard": {"allowChanges": True, "allowFrom": _PEERS},
    "redis": {"allowFrom": _PEERS, "storageClassName": "fast"},
    "monitoring": dict.fromkeys(("podMonitor", "prometheusRule", "grafanaDashboard"), True)
    | {"labels": {"release": "prometheus"}},
    "env": [{"name": "DISTQ_PLUGINS", "value": "my_plugins"}],
    "volumes": [{"name": "ca", "secret": {"secretName": "ca"}}],
    "volumeMounts": [{"name": "ca", "mountPath": "/etc/ca"}],
    "imagePullSecrets": [{"name": "registry"}],
    "podLabels": {"team": "ops"},
    "podAnnotations": {"note": "1"},
    "nodeSelector": {"pool": "system"},
    "tolerations": [{"key": "system", "operator": "Exists"}],
    "affinity": {"podAntiAffinity": {}},
}
EVERYTHING = {
    "policy": _ON | {"autoscaling": {"method": "hpa"}},
    "webhook": _ON
    | {
        "gate": {"method": "webhook"},
        "autoscaling": {"method": "keda", "prometheusUrl": "http://prometheus:9090"},
    },
    "secrets-of-others": _ON
    | {
        "gate": {"method": "webhook", "webhook": {"certManager": True}},
        "dashboard": {"existingSecret": "mine"},
        "redis": {"enabled": False, "existingSecret": "mine"},
    },
}
