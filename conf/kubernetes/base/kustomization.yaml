# An observer beside Knative, with no right to write. docs/guides/kubernetes.md tells how to install it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: burstscale
resources:
  - namespace.yaml
  - rbac.yaml
  - deployment.yaml
  - service.yaml
configMapGenerator:
  - name: burstscale
    files: [burstscale.yaml]
    options:
      # A new name would replace the pods at each edit. A reload keeps their windows.
      disableNameSuffixHash: true
images:
  # No image is published: build the Dockerfile, and name yours here.
  - name: burstscale
    newName: registry.example/burstscale
    newTag: 0.2.0
