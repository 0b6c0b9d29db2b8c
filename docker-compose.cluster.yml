# A whole cluster on one Docker host. docs/deployment.md says how to make the four secrets.
name: rankband

x-zookeeper: &zookeeper
  image: zookeeper:3.9
  restart: unless-stopped
  healthcheck:
    test: ["CMD", "zkServer.sh", "status"]
    interval: 5s
    timeout: 10s
    retries: 24

x-zookeeper-settings: &zookeeper-settings
  ZOO_SERVERS: >-
    server.1=zookeeper-1:2888:3888;2181
    server.2=zookeeper-2:2888:3888;2181
    server.3=zookeeper-3:2888:3888;2181
  ZOO_STANDALONE_ENABLED: "false"
  ZOO_ADMINSERVER_ENABLED: "false"
  ZOO_AUTOPURGE_PURGEINTERVAL: "1"

# A node keeps nothing on disk: it is loaded from the ledger.
x-node: &node
  image: valkey/valkey:9
  restart: unless-stopped
  command:
    - valkey-server
    - --save
    - ""
    - --maxmemory-policy
    - noeviction
    - --requirepass
    - ${NODE_PASSWORD:?set NODE_PASSWORD in .env}
  environment:
    REDISCLI_AUTH: ${NODE_PASSWORD:?set NODE_PASSWORD in .env}
  healthcheck:
    test: ["CMD-SHELL", "valkey-cli ping | grep -q PONG"]
    interval: 5s
    retries: 12

x-rankband: &rankband
  build: .
  restart: unless-stopped
  stop_grace_period: 15s
  volumes: ["archive:/archive"]
  depends_on:
    postgres: {condition: service_healthy}
    zookeeper-1: {condition: service_healthy}
    zookeeper-2: {condition: service_healthy}
    zookeeper-3: {condition: service_healthy}
    node-1: {condition: service_healthy}
    node-2: {condition: service_healthy}
    node-3: {condition: service_healthy}
    node-4: {condition: service_healthy}
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import http.client as h; c = h.HTTPConnection("127.0.0.1", 7421, timeout=3); c.request("GET", "/readyz"); exit(c.getresponse().status != 200)
    interval: 5s
    retries: 12

x-rankband-settings: &rankband-settings
  RANKBAND_ARCHIVE: /archive
  RANKBAND_LISTEN__HOST: 0.0.0.0
  # Safe only because the ports are published on the host's loopback.
  RANKBAND_LISTEN__PLAIN_TEXT: "true"
  RANKBAND_LEDGER__SERVERS: postgresql://rankband@postgres:5432/rankband
  RANKBAND_LEDGER__PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
  RANKBAND_ZOOKEEPER__HOSTS: zookeeper-1:2181 zookeeper-2:2181 zookeeper-3:2181
  RANKBAND_ZOOKEEPER__PASSWORD: ${ZOOKEEPER_PASSWORD:?set ZOOKEEPER_PASSWORD in .env}
  RANKBAND_INDEX__PASSWORD: ${NODE_PASSWORD:?set NODE_PASSWORD in .env}
  RANKBAND_INDEX__NODES: >-
    [{"name": "node-1", "address": "node-1:6379"}, {"name": "node-2", "address": "node-2:6379"},
    {"name": "node-3", "address": "node-3:6379"}, {"name": "node-4", "address": "node-4:6379"}]

services:
  zookeeper-1:
    <<: *zookeeper
    environment: {<<: *zookeeper-settings, ZOO_MY_ID: "1"}
    volumes: ["zookeeper-1:/data", "zookeeper-1-log:/datalog"]
  zookeeper-2:
    <<: *zookeeper
    environment: {<<: *zookeeper-settings, ZOO_MY_ID: "2"}
    volumes: ["zookeeper-2:/data", "zookeeper-2-log:/datalog"]
  zookeeper-3:
    <<: *zookeeper
    environment: {<<: *zookeeper-settings, ZOO_MY_ID: "3"}
    volumes: ["zookeeper-3:/data", "zookeeper-3-log:/datalog"]

  postgres:
    image: postgres:18
    restart: unless-stopped
    command: ["postgres", "-c", "shared_buffers=512MB", "-c", "max_wal_size=4GB"]
    shm_size: 256mb
    environment:
      POSTGRES_USER: rankband
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
    volumes: ["ledger:/var/lib/postgresql"]
    healthcheck:
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=rankband"]
      interval: 5s
      retries: 12

  node-1: *node
  node-2: *node
  node-3: *node
  node-4: *node

  coordinator-1:
    <<: *rankband
    command: ["coordinator"]
    environment: {<<: *rankband-settings, RANKBAND_NAME: coordinator-1}
  coordinator-2:
    <<: *rankband
    command: ["coordinator"]
    environment: {<<: *rankband-settings, RANKBAND_NAME: coordinator-2}

  router-1:
    <<: *rankband
    command: ["router"]
    ports: ["127.0.0.1:7420:7420", "127.0.0.1:7422:7421"]
    environment:
      <<: *rankband-settings
      RANKBAND_NAME: router-1
      RANKBAND_LISTEN__ADVERTISE: router-1:7420
      RANKBAND_ADMIN_KEY: ${RANKBAND_ADMIN_KEY:?set RANKBAND_ADMIN_KEY in .env}
  router-2:
    <<: *rankband
    command: ["router"]
    ports: ["127.0.0.1:7421:7420", "127.0.0.1:7423:7421"]
    environment:
      <<: *rankband-settings
      RANKBAND_NAME: router-2
      RANKBAND_LISTEN__ADVERTISE: router-2:7420
      RANKBAND_ADMIN_KEY: ${RANKBAND_ADMIN_KEY:?set RANKBAND_ADMIN_KEY in .env}

volumes:
  archive:
  ledger:
  zookeeper-1:
  zookeeper-1-log:
  zookeeper-2:
  zookeeper-2-log:
  zookeeper-3:
  zookeeper-3-log:
