apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base/raycluster]
components:
  - ../../components/gpu
  - ../../components/spot
  - ../../base/rayjob
patches:
  - target: {kind: RayJob}
    patch: |
      - op: add
        path: /spec/entrypoint
        value: >-
          distlesion train regnet-chi2 compute.device=gpu
          --data s3://my-bucket/ham10000 --out s3://my-bucket/runs/regnet
