# Mounts your ReadWriteMany claim "distlesion" at /shared. The claim is not made here, so it is never deleted.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: RayCluster}
    patch: |
      - op: add
        path: /spec/headGroupSpec/template/spec/volumes/-
        value: &volume {name: shared, persistentVolumeClaim: {claimName: distlesion}}
      - op: add
        path: /spec/headGroupSpec/template/spec/containers/0/volumeMounts/-
        value: &mount {name: shared, mountPath: /shared}
      - op: add
        path: /spec/headGroupSpec/template/spec/containers/0/env/-
        value: {name: WANDB_DIR, value: /shared/wandb}  # so that unsent records outlive the pod
      - op: add
        path: /spec/workerGroupSpecs/0/template/spec/volumes/-
        value: *volume
      - op: add
        path: /spec/workerGroupSpecs/0/template/spec/containers/0/volumeMounts/-
        value: *mount
