apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base/raycluster]
components:
  - ../../components/gpu
  - ../../components/volume
  - ../../base/rayjob
patches:
  - target: {kind: RayJob}
    patch: |
      - op: add
        path: /spec/entrypoint
        value: >-
          distlesion train quick compute.device=gpu
          --data /shared/ham10000 --out /shared/runs/quick
