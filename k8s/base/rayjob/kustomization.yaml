# Wraps the RayCluster in a RayJob. List it after the components that change the cluster.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [rayjob.yaml]
patches:
  - target: {kind: RayCluster}
    patch: |
      - op: add
        path: /metadata/annotations
        value: {config.kubernetes.io/local-config: "true"}  # not applied on its own
replacements:
  - source: {kind: RayCluster, fieldPath: spec}
    targets:
      - {select: {kind: RayJob}, fieldPaths: [spec.rayClusterSpec], options: {create: true}}
  # The submitter starts as a copy of the head's account, user, image and placement.
  - source: {kind: RayCluster, fieldPath: spec.headGroupSpec.template.spec.serviceAccountName}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.submitterPodTemplate.spec.serviceAccountName]
        options: {create: true}
  - source: {kind: RayCluster, fieldPath: spec.headGroupSpec.template.spec.securityContext}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.submitterPodTemplate.spec.securityContext]
        options: {create: true}
  - source: {kind: RayCluster, fieldPath: spec.headGroupSpec.template.spec.affinity}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.submitterPodTemplate.spec.affinity]
        options: {create: true}
  - source: {kind: RayCluster, fieldPath: spec.headGroupSpec.template.spec.containers.0.image}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.submitterPodTemplate.spec.containers.0.image]
        options: {create: true}
  - source: {kind: RayCluster, fieldPath: spec.headGroupSpec.template.spec.containers.0.securityContext}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.submitterPodTemplate.spec.containers.0.securityContext]
        options: {create: true}
