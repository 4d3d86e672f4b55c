# For `fedrs init DIR --data FOLDER`: ten stations, each with an NVIDIA GPU.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
components: [../../components/images]
patches:
  - patch: |
      apiVersion: apps/v1
      kind: StatefulSet
      metadata: {name: station, namespace: fedrs}
      spec:
        template:
          spec:
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            containers:
              - name: fedrs
                image: fedrs:cuda
                env: [{name: FEDRS_DEVICE, value: cuda}]
                resources:
                  requests: {cpu: "2", memory: 4Gi}
                  limits: {memory: 12Gi, nvidia.com/gpu: 1}
