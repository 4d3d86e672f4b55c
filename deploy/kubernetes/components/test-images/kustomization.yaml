# Gives the coordinator its data.test_path, on a PersistentVolumeClaim named "test-images" that you provide.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: apps/v1
      kind: StatefulSet
      metadata: {name: coordinator, namespace: fedrs}
      spec:
        template:
          spec:
            containers:
              - name: fedrs
                env: [{name: FEDRS_TEST_PATH, value: /test-images}]
                volumeMounts: [{name: test-images, mountPath: /test-images, readOnly: true}]
            volumes: [{name: test-images, persistentVolumeClaim: {claimName: test-images, readOnly: true}}]
