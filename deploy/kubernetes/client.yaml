# A client that the namespace's policy admits. It submits the job file in the ConfigMap job, and waits for the result.
# It is not part of kustomization.yaml, so name your image here. docs/deploy.md has the steps.
apiVersion: batch/v1
kind: Job
metadata: {generateName: client-}
spec:
  # A second attempt would submit a second job.
  backoffLimit: 0
  template:
    metadata:
      labels: {app.kubernetes.io/name: assay, app.kubernetes.io/component: client}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: client
          image: assay:local
          args: [job, submit, /job/job.yaml, --wait]
          env:
            - {name: ASSAY_JOIN, valueFrom: {secretKeyRef: {name: client, key: join}}}
            - {name: ASSAY_TOKEN, valueFrom: {secretKeyRef: {name: client, key: token}}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: job, mountPath: /job, readOnly: true}
            - {name: home, mountPath: /data}
            - {name: temporary, mountPath: /tmp}
      volumes:
        - {name: job, configMap: {name: job}}
        - {name: home, emptyDir: {}}
        - {name: temporary, emptyDir: {}}
