# A cluster with TLS inside Kubernetes 1.31 or later. docs/deploy.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: assay
resources: [namespace.yaml, coordinators.yaml, workers.yaml]
images:
  # Name the image that you built from deploy/docker/Dockerfile.
  - {name: assay, newName: assay, newTag: local}
