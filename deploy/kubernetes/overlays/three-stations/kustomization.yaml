# For `fedrs init DIR --set stations.count=3`, which uses sample scenes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
replicas: [{name: station, count: 3}]
