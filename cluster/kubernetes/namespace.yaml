# The scheduler has no authentication, so only this namespace and the Dask operator's may reach it.
# The cluster's network plugin must enforce network policies.
apiVersion: v1
kind: Namespace
metadata: { name: dgbt }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: private, namespace: dgbt }
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: dask-operator }
