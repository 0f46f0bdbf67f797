# etcd, Chroma and two replicas on one machine, over a SQLite catalog at $LAKE/catalog.db:
#   make image && LAKE=$PWD/lake docker compose -f deploy/compose.yaml up -d
# Nothing here asks for a password, so ports are published on loopback only.
services:
  icesync:
    image: ${ICESYNC_IMAGE:-icesync:0.1.0}
    deploy: {replicas: 2}
    depends_on: [etcd, chroma]
    restart: unless-stopped
    environment:
      ICESYNC_ETCD_ENDPOINTS: http://etcd:2379
      ICESYNC_CHROMA_URL: http://chroma:8000
      ICESYNC_CATALOG_NAME: ${ICESYNC_CATALOG_NAME:-default}
      ICESYNC_CATALOG_URI: sqlite:///${LAKE:?set LAKE to the absolute path of the folder that holds catalog.db}/catalog.db
    ports: ["127.0.0.1::9464"]
    volumes:
      # Iceberg's metadata holds absolute paths, so the folder has the same path inside.
      - {type: bind, source: "${LAKE}", target: "${LAKE}", read_only: true}
      - models:/var/cache/icesync
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  etcd:
    image: ${ETCD_IMAGE:-quay.io/coreos/etcd:v3.5.21}
    restart: unless-stopped
    command:
      - etcd
      - --data-dir=/data/etcd
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --auto-compaction-mode=periodic
      - --auto-compaction-retention=1h
    ports: ["127.0.0.1:${ETCD_PUBLISHED_PORT:-2379}:2379"]
    volumes: ["etcd:/data"]

  chroma:
    image: ${CHROMA_IMAGE:-chromadb/chroma:1.5.9}
    restart: unless-stopped
    command: [run, --host, 0.0.0.0, --port, "8000", --path, /data]
    environment:
      ANONYMIZED_TELEMETRY: "False"
    ports: ["127.0.0.1:${CHROMA_PUBLISHED_PORT:-8000}:8000"]
    volumes: ["chroma:/data"]

volumes:
  chroma:
  etcd:
  models:
