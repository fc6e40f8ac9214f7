# The agent, Kafka, Prometheus and Alertmanager on one Linux host:
#     docker compose --file deploy/docker/compose.yml up --build
# The agent needs the host's network to see its sockets. The others share it, so that all four
# can listen on loopback alone.
name: htl

x-confined: &confined
  network_mode: host
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  agent:
    <<: *confined
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    command: [--config, /etc/htl-agent/agent.toml]
    read_only: true
    mem_limit: 1g
    tmpfs: [/tmp]
    volumes:
      - ./agent.toml:/etc/htl-agent/agent.toml:ro
      - agent:/var/lib/htl-agent

  kafka:
    <<: *confined
    image: apache/kafka:3.9.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      # The controller's usual port, 9093, is Alertmanager's too.
      KAFKA_LISTENERS: PLAINTEXT://127.0.0.1:9092,CONTROLLER://127.0.0.1:9192
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://127.0.0.1:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9192
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_HOURS: 24
      # Kafka's start script turns on JMX, without a password, unless this is set.
      KAFKA_JMX_OPTS: -Djava.rmi.server.hostname=127.0.0.1
    volumes:
      - kafka:/var/lib/kafka/data

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    read_only: true
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  alertmanager:
    <<: *confined
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.listen-address=127.0.0.1:9093
      - --cluster.listen-address=
    read_only: true
    volumes:
      - ../prometheus/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager

volumes:
  agent:
  kafka:
  prometheus:
  alertmanager:
