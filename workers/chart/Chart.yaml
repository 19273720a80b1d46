apiVersion: v2
name: distq
description: A scheduler on Redis that decides when work may start, and where
type: application
version: 0.3.0
appVersion: "0.3.0"
kubeVersion: ">=1.30.0-0"
