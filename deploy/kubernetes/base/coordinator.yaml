apiVersion: v1
kind: Service
metadata:
  name: coordinator
spec:
  selector: {app.kubernetes.io/name: fedrs, app.kubernetes.io/component: coordinator}
  ports:
    - {name: grpc, port: 7600}
---
# A service of its own, so that exposing the coordinator to other sites does not expose a page with no login.
apiVersion: v1
kind: Service
metadata:
  name: dashboard
spec:
  selector: {app.kubernetes.io/name: fedrs, app.kubernetes.io/component: coordinator}
  ports:
    - {name: http, port: 7680}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: coordinator
spec:
  serviceName: coordinator
  selector:
    matchLabels: {app.kubernetes.io/name: fedrs, app.kubernetes.io/component: coordinator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fedrs, app.kubernetes.io/component: coordinator}
    spec:
      containers:
        - name: fedrs
          command: [fedrs-server, start]
          env:
            - {name: FEDRS_CONFIG, value: /config/federation.toml}
            - {name: FEDRS_LISTEN, value: "0.0.0.0:7600"}
            - {name: FEDRS_DASHBOARD, value: "0.0.0.0:7680"}
            - {name: FEDRS_RUN, value: /state/run}
            - {name: FEDRS_REVOKED, value: /state/revoked.json}
            - name: FEDRS_THREADS
              valueFrom: {resourceFieldRef: {resource: requests.cpu}}
          ports:
            - {name: grpc, containerPort: 7600}
            - {name: http, containerPort: 7680}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 6Gi}
          # The gRPC port needs a client certificate, which the kubelet lacks. `health` uses the pod's own kit.
          startupProbe:
            exec: {command: [fedrs-server, health]}
            timeoutSeconds: 15
            periodSeconds: 10
            failureThreshold: 180
          readinessProbe:
            exec: {command: [fedrs-server, health]}
            timeoutSeconds: 15
            periodSeconds: 30
          livenessProbe:
            exec: {command: [fedrs-server, health]}
            timeoutSeconds: 15
            periodSeconds: 60
            failureThreshold: 5
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: kit, mountPath: /kit, readOnly: true}
            - {name: state, mountPath: /state}
      volumes:
        - {name: config, configMap: {name: federation}}
        - {name: kit, secret: {secretName: kit-coordinator, defaultMode: 0440}}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 20Gi}}
