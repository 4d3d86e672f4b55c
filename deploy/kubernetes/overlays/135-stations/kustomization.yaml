# For `fedrs init DIR --preset fedrs-bench --data DATASET`, with a FedRS dataset of 135 stations.
# Only ten stations train at a time, so each asks for little.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
components: [../../components/images, ../../components/test-images]
replicas: [{name: station, count: 135}]
patches:
  - target: {kind: StatefulSet, name: station}
    patch: |
      - {op: replace, path: /spec/template/spec/containers/0/resources/requests, value: {cpu: 100m, memory: 512Mi}}
      - {op: replace, path: /spec/volumeClaimTemplates/0/spec/resources/requests/storage, value: 1Gi}
