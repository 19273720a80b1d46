"""The bridge to a Kubernetes API server, which needs the extra ``kubernetes``."""
