# A new volume for coordinator-1, and a pod through which a restored data directory is copied onto it.
# It is not part of kustomization.yaml. docs/deploy.md has the steps.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data-coordinator-1}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 100Gi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: restore}
spec:
  automountServiceAccountToken: false
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: restore
      # kubectl cp needs tar, which Assay's image lacks.
      image: busybox:1.37
      command:
        - sleep
        - "86400"
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data-coordinator-1}}]
