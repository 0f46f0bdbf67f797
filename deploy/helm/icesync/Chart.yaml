apiVersion: v2
name: icesync
description: Keeps Chroma collections equal to Apache Iceberg tables
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
keywords: [iceberg, chroma, embeddings]
