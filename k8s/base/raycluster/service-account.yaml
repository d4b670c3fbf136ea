# KubeRay gives this account the autoscaler's rights. Annotate it to reach storage by workload identity.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: distlesion
