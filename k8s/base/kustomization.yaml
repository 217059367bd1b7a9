apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml

configMapGenerator:
  - name: orders-zoocar
    files:
      - agent.yaml
    options:
      # The agent reloads the file, so a change need not replace the pods.
      disableNameSuffixHash: true
