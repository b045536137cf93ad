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
          args: [coordinator, "--config=/etc/assay/$(POD)/coordinator.yaml", --data-dir=/data/coordinator, "--metrics-listen=:9400", --memory=4096]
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
            - {name: coordinator-1, mountPath: /etc/assay/coordinator-1, readOnly: true}
            - {name: coordinator-2, mountPath: /etc/assay/coordinator-2, readOnly: true}
            - {name: coordinator-3, mountPath: /etc/assay/coordinator-3, readOnly: true}
      volumes:
        - {name: uploads, emptyDir: {}}
        - {name: coordinator-1, secret: {secretName: coordinator-1, defaultMode: 288}} # 0440
        - {name: coordinator-2, secret: {secretName: coordinator-2, defaultMode: 288}}
        - {name: coordinator-3, secret: {secretName: coordinator-3, defaultMode: 288}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 100Gi}}}
