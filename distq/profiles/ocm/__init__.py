"""Open Cluster Management: Placements on ManagedClusters."""
