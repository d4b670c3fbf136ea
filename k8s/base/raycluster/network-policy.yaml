apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: distlesion
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: distlesion}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: distlesion, ray.io/is-ray-node: "yes"}
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: distlesion, app.kubernetes.io/component: submitter}
        - namespaceSelector: {}  # narrow this to your operator's namespace
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports:
        - {protocol: TCP, port: 8265}
