"""Kubernetes Pods, which distq admits and kube-scheduler then places."""
