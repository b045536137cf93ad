# Pods on empty volumes wait for a restore, and found no cluster, unless the ConfigMap new-cluster overrides this.
apiVersion: v1
kind: ConfigMap
metadata: {name: coordinator}
data: {ASSAY_JOINING: "true"}
---
apiVersion: v1
kind: Service
metadata: {name: coordinator}
spec:
  clusterIP: None
  # No coordinator is ready before the coordinators have found each other.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: assay, app.kubernetes.io/component: coordinator}
  ports: [{name: grpc, port: 7400}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: coordinator}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: assay, app.kubernetes.io/component: coordinator}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: coordinator}
spec:
  serviceName: coordinator
  replicas: 3
  # Counting from 1 gives the pods the names of the folders that assay init writes.
  ordinals: {start: 1}
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: &labels {app.kubernetes.io/name: assay, app.kubernetes.io/component: coordinator}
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
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: *labels}}
      containers:
        - name: coordinator
          image: assay
          args: [coordinator, --config=/etc/assay/coordinator.yaml, --data-dir=/data/coordinator, "--metrics-listen=:9400", --memory=4096]
          envFrom:
            - configMapRef: {name: coordinator}
            - configMapRef: {name: new-cluster, optional: true}
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          ports: [{name: grpc, containerPort: 7400}, {name: metrics, containerPort: 9400}]
          resources: {requests: {cpu: "2", memory: 6Gi}, limits: {memory: 8Gi}}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5}
          startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 5, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 5, failureThreshold: 6}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: uploads, mountPath: /tmp}
            # A pod sees only the folder that has its name, and so only its own key.
            - {name: folders, mountPath: /etc/assay, subPathExpr: "$(POD)", readOnly: true}
      volumes:
        - {name: uploads, emptyDir: {}}
        - name: folders
          projected:
            defaultMode: 288 # 0440
            sources:
              - secret:
                  name: coordinator-1
                  items:
                    - {key: admin.hash, path: coordinator-1/admin.hash}
                    - {key: ca.pem, path: coordinator-1/ca.pem}
                    - {key: coordinator.pem, path: coordinator-1/coordinator.pem}
                    - {key: coordinator.yaml, path: coordinator-1/coordinator.yaml}
              - secret:
                  name: coordinator-2
                  items:
                    - {key: admin.hash, path: coordinator-2/admin.hash}
                    - {key: ca.pem, path: coordinator-2/ca.pem}
                    - {key: coordinator.pem, path: coordinator-2/coordinator.pem}
                    - {key: coordinator.yaml, path: coordinator-2/coordinator.yaml}
              - secret:
                  name: coordinator-3
                  items:
                    - {key: admin.hash, path: coordinator-3/admin.hash}
                    - {key: ca.pem, path: coordinator-3/ca.pem}
                    - {key: coordinator.pem, path: coordinator-3/coordinator.pem}
                    - {key: coordinator.yaml, path: coordinator-3/coordinator.yaml}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 100Gi}}}
