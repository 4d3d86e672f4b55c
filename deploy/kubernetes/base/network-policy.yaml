# Nothing comes in unless a policy below allows it. Pods may reach DNS, each other, and HTTPS for the model hub.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: default
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: fedrs}
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}, {port: 443}]
    - to: [{podSelector: {matchLabels: {app.kubernetes.io/name: fedrs}}}]
      ports: [{port: 7600}, {port: 7601}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: coordinator
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: coordinator}
  policyTypes: [Ingress]
  ingress:
    # From anywhere, as stations may be at other sites. Mutual TLS guards this port.
    - ports: [{port: 7600}]
    - from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
      ports: [{port: 7680}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: data-server
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: data-server}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchLabels: {app.kubernetes.io/component: station}}}]
      ports: [{port: 7601}]
