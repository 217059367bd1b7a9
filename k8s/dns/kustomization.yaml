# The base, with the agent as the pod's resolver.
#
# Point the app at names such as payments.pick.zk.internal, which gives one instance for each query, by weight.
# payments.service.zk.internal gives them all, and the C library may then put the same one first every time.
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
