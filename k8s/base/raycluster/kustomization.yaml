apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [raycluster.yaml, network-policy.yaml, service-account.yaml]
images:
  - name: distlesion
    newName: registry.example.com/distlesion  # your image
    newTag: v1
