# The cluster of ../kubernetes, with one NVIDIA GPU for each worker. The nodes need NVIDIA's device plugin.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../kubernetes]
patches:
  - target: {kind: StatefulSet, name: worker}
    patch: |
      apiVersion: apps/v1
      kind: StatefulSet
      metadata: {name: worker}
      spec:
        replicas: 1
        template:
          spec:
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            containers:
              - name: worker
                # Name the image that you built from deploy/docker/Dockerfile.cuda.
                image: assay-cuda:local
                resources: {limits: {nvidia.com/gpu: 1}}
