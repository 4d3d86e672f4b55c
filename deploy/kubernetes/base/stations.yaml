# A StatefulSet needs a service. Stations listen on no port, and so have no probes: one that cannot go on exits.
apiVersion: v1
kind: Service
metadata:
  name: station
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: fedrs, app.kubernetes.io/component: station}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: station
spec:
  serviceName: station
  replicas: 10
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: fedrs, app.kubernetes.io/component: station}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fedrs, app.kubernetes.io/component: station}
    spec:
      containers:
        - name: fedrs
          command: [fedrs-client]
          env:
            - name: FEDRS_ID
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - {name: FEDRS_COORDINATOR, value: "coordinator:7600"}
            - {name: FEDRS_DATA_SERVER, value: "data-server:7601"}
            - {name: FEDRS_STATE, value: /state/station}
            - name: FEDRS_THREADS
              valueFrom: {resourceFieldRef: {resource: requests.cpu}}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            # Of the Secret that holds every station's kit, the container sees only the files that bear its pod's name.
            - {name: kits, mountPath: /kit/ca.pem, subPath: ca.pem, readOnly: true}
            - {name: kits, mountPath: /kit/cert.pem, subPathExpr: $(POD).cert.pem, readOnly: true}
            - {name: kits, mountPath: /kit/key.pem, subPathExpr: $(POD).key.pem, readOnly: true}
            - {name: kits, mountPath: /kit/kit.json, subPathExpr: $(POD).kit.json, readOnly: true}
            - {name: state, mountPath: /state}
      volumes:
        - {name: kits, secret: {secretName: kit-stations, defaultMode: 0440}}
  # A station with its own images keeps their privacy budget in its claim, for life.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 5Gi}}
