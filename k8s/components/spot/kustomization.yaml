# Workers on spot nodes, as GKE, EKS, Karpenter and AKS label them.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: RayCluster}
    patch: |
      - op: add
        path: /spec/workerGroupSpecs/0/template/spec/affinity
        value:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
                - matchExpressions: [{key: cloud.google.com/gke-spot, operator: In, values: ["true"]}]
                - matchExpressions: [{key: eks.amazonaws.com/capacityType, operator: In, values: [SPOT]}]
                - matchExpressions: [{key: karpenter.sh/capacity-type, operator: In, values: [spot]}]
                - matchExpressions: [{key: kubernetes.azure.com/scalesetpriority, operator: In, values: [spot]}]
      - op: add
        path: /spec/workerGroupSpecs/0/template/spec/tolerations/-
        value: {key: cloud.google.com/gke-spot, operator: Exists, effect: NoSchedule}
      - op: add
        path: /spec/workerGroupSpecs/0/template/spec/tolerations/-
        value: {key: kubernetes.azure.com/scalesetpriority, operator: Exists, effect: NoSchedule}
