apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: train
spec:
  # Each overlay adds the entrypoint. A retry builds a new cluster and runs it again, which resumes its RUN.
  backoffLimit: 3
  preRunningDeadlineSeconds: 1800  # for each try
  # KubeRay retries a job whose submitter has failed, but not one whose head has been silent for five minutes.
  # So the submitter fails as soon as it loses the head, and does not wait for another.
  submitterConfig:
    backoffLimit: 0
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  submitterPodTemplate:  # KubeRay's own does not pass the restricted standard
    metadata:
      labels:
        app.kubernetes.io/part-of: distlesion
        app.kubernetes.io/component: submitter
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        karpenter.sh/do-not-disrupt: "true"
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: submitter
          resources:
            requests: {cpu: 200m, memory: 512Mi}
            limits: {cpu: "1", memory: 1Gi}
