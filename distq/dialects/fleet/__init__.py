"""KubeFleet: ClusterResourcePlacements on MemberClusters."""
