apiVersion: v1
kind: Service
metadata:
  name: data-server
spec:
  selector: {app.kubernetes.io/name: fedrs, app.kubernetes.io/component: data-server}
  ports:
    - {name: grpc, port: 7601}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: data-server
spec:
  serviceName: data-server
  selector:
    matchLabels: {app.kubernetes.io/name: fedrs, app.kubernetes.io/component: data-server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fedrs, app.kubernetes.io/component: data-server}
    spec:
      containers:
        - name: fedrs
          command: [fedrs-data-server, start]
          env:
            - {name: FEDRS_CONFIG, value: /config/federation.toml}
            - {name: FEDRS_LISTEN, value: "0.0.0.0:7601"}
            - {name: FEDRS_COORDINATOR, value: "coordinator:7600"}
            - {name: FEDRS_STATE, value: /state/data-server}
          ports:
            - {name: grpc, containerPort: 7601}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          # The gRPC port needs a client certificate, which the kubelet lacks. `health` uses the pod's own kit.
          startupProbe:
            exec: {command: [fedrs-data-server, health]}
            timeoutSeconds: 15
            periodSeconds: 10
            failureThreshold: 180
          readinessProbe:
            exec: {command: [fedrs-data-server, health]}
            timeoutSeconds: 15
            periodSeconds: 30
          livenessProbe:
            exec: {command: [fedrs-data-server, health]}
            timeoutSeconds: 15
            periodSeconds: 60
            failureThreshold: 5
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: kit, mountPath: /kit, readOnly: true}
            - {name: state, mountPath: /state}
      volumes:
        - {name: config, configMap: {name: federation}}
        - {name: kit, secret: {secretName: kit-data-server, defaultMode: 0440}}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 1Gi}}
