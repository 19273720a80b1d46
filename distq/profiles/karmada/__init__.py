"""Karmada: ResourceBindings and ClusterResourceBindings on Clusters."""
