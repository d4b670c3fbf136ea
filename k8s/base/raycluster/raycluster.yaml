apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: distlesion
spec:
  rayVersion: 2.61.0
  authOptions:
    mode: token  # KubeRay makes the secret and gives it to each pod
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300  # a worker's cache goes with it
    securityContext: &restricted
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}

  headGroupSpec:
    rayStartParams:
      num-cpus: "0"  # Ray places no work here, but the driver audits the images and writes the report
    template:
      metadata:
        labels: &labels
          app.kubernetes.io/part-of: distlesion
        annotations:
          cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
          karpenter.sh/do-not-disrupt: "true"
      spec:
        serviceAccountName: distlesion
        terminationGracePeriodSeconds: 60  # Ray takes 30 s to drain a node
        securityContext: &user
          runAsNonRoot: true
          runAsUser: 1000
          runAsGroup: 100
          fsGroup: 100
          fsGroupChangePolicy: OnRootMismatch
          seccompProfile: {type: RuntimeDefault}
        affinity:
          nodeAffinity:  # off spot nodes, since the cluster ends with its head
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
                - matchExpressions:
                    - {key: cloud.google.com/gke-spot, operator: NotIn, values: ["true"]}
                    - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
                    - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
                    - {key: kubernetes.azure.com/scalesetpriority, operator: NotIn, values: [spot]}
        containers:
          - name: ray
            image: distlesion
            securityContext: *restricted
            resources:
              requests: {cpu: "4", memory: 16Gi, ephemeral-storage: 50Gi}
              limits: {cpu: "4", memory: 16Gi}
            env:
              - name: WANDB_API_KEY
                valueFrom:
                  secretKeyRef: {name: distlesion-wandb, key: WANDB_API_KEY, optional: true}
            envFrom: &storage
              - secretRef: {name: distlesion-storage, optional: true}
            volumeMounts: &mounts
              - {name: cache, mountPath: /cache}
              - {name: keys, mountPath: /keys, readOnly: true}
        volumes: &volumes
          - name: cache
            emptyDir: {}
          - name: keys
            secret: {secretName: distlesion-keys, optional: true}

  workerGroupSpecs:
    - groupName: workers
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        metadata:
          labels: *labels
        spec:
          serviceAccountName: distlesion
          automountServiceAccountToken: false
          terminationGracePeriodSeconds: 60
          securityContext: *user
          tolerations: []
          containers:
            - name: ray
              image: distlesion
              securityContext: *restricted
              resources:
                requests: {cpu: "7", memory: 24Gi, ephemeral-storage: 30Gi}  # fits a node of 8 cores and 32 GiB
                limits: {cpu: "7", memory: 24Gi}
              envFrom: *storage
              volumeMounts: *mounts
          volumes: *volumes
