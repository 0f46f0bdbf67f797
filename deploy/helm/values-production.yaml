# A starting point for production. The addresses, the Secrets and the claim are yours to provide.
image:
  repository: registry.example.com/icesync

config:
  etcd:
    endpoints: ["https://etcd-0.etcd.infra:2379", "https://etcd-1.etcd.infra:2379", "https://etcd-2.etcd.infra:2379"]
    ca_file: /var/run/icesync/etcd-client/ca.crt
    cert_file: /var/run/icesync/etcd-client/tls.crt
    key_file: /var/run/icesync/etcd-client/tls.key
  catalog:
    type: rest
    uri: https://catalog.example.com
    warehouse: lake
  chroma:
    url: https://chroma.example.com
    token_env: CHROMA_TOKEN

secretEnv:
  CHROMA_TOKEN: {name: chroma, key: token}
  ICESYNC_CATALOG_CREDENTIAL: {name: catalog, key: credential}
secretFiles: [etcd-client]

modelCache:
  existingClaim: icesync-models

serviceMonitor: {enabled: true}
prometheusRule: {enabled: true}
grafanaDashboard: {enabled: true}

networkPolicy:
  enabled: true
  metricsFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  egress:
    - ports: [{port: 443}, {port: 2379}]
