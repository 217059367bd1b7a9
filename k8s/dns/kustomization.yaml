# The base, with the agent as the pod's resolver.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../base

patches:
  - path: resolver.yaml

configMapGenerator:
  - name: orders-zoocar
    behavior: replace
    files:
      - agent.yaml
    options:
      disableNameSuffixHash: true
