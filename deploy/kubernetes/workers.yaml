apiVersion: v1
kind: Service
metadata: {name: worker}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: assay, app.kubernetes.io/component: worker}
  ports: [{name: metrics, port: 9400}]
---
# A worker's key is its reputation and its earnings, so each keeps a volume.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: worker}
spec:
  serviceName: worker
  replicas: 7
  podManagementPolicy: Parallel
  selector:
    matchLabels: &labels {app.kubernetes.io/name: assay, app.kubernetes.io/component: worker}
  template:
    metadata: {labels: *labels}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: assay
          args: [worker, --data-dir=/data/worker, "--metrics-listen=:9400", --threads=2, --memory=3072]
          env:
            - {name: ASSAY_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: ASSAY_JOIN, valueFrom: {secretKeyRef: {name: worker, key: join}}}
            - {name: ASSAY_PAYOUT, valueFrom: {secretKeyRef: {name: worker, key: payout, optional: true}}}
          ports: [{name: metrics, containerPort: 9400}]
          resources: {requests: {cpu: "2", memory: 4Gi}, limits: {memory: 4Gi}}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5}
          startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 5, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 5, failureThreshold: 6}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
