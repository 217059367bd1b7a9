# One agent on each node. It needs the Secret `zoocar`, with the key `token`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - daemonset.yaml

configMapGenerator:
  - name: zoocar
    files:
      - agent.yaml
    options:
      disableNameSuffixHash: true
