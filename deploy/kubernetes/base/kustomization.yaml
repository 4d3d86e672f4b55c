# The config and the kits come from `fedrs kit kubernetes`, so that no key is ever in these files.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fedrs
resources:
  - namespace.yaml
  - coordinator.yaml
  - data-server.yaml
  - stations.yaml
  - network-policy.yaml
patches:
  - path: every-pod.yaml
    target: {kind: StatefulSet}
