# The whole system on bundled flights data: docker compose -f docker/compose.yml up
name: boltzflow

x-boltzflow: &boltzflow
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    BOLTZFLOW_KAFKA_BOOTSTRAP_SERVERS: kafka:9092
    BOLTZFLOW_MODELS_PATH: /models
  volumes: ["models:/models:ro"]

services:
  kafka:
    image: apache/kafka:4.1.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    # The job's state holds offsets, so the topics must last as long as it does.
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:9092"]
      interval: 15s
      timeout: 15s
      start_period: 2m
    restart: unless-stopped

  train:
    <<: *boltzflow
    command: train /usr/share/boltzflow/flights-train.parquet --out /models --tree-share 0.1
    volumes: ["models:/models"]

  job:
    <<: *boltzflow
    command: run --state /data/state --metrics 0.0.0.0:9464 --log-format json
    volumes: ["models:/models:ro", "state:/data"]
    depends_on:
      kafka: { condition: service_healthy }
      train: { condition: service_completed_successfully }
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:9464/health")
      interval: 10s
      start_period: 2m
    # Time for the last checkpoint.
    stop_grace_period: 1m
    restart: unless-stopped

  replay:
    <<: *boltzflow
    command: replay /usr/share/boltzflow/flights-stream.parquet --rate 100
    depends_on:
      job: { condition: service_healthy }

  monitor:
    <<: *boltzflow
    command: monitor --address 0.0.0.0:8765
    ports: ["127.0.0.1:8765:8765"]
    depends_on:
      job: { condition: service_healthy }
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      # Anyone who reaches the port may look, and nobody can log in.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/boltzflow.json
    volumes:
      - ./grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/datasources:/etc/grafana/provisioning/datasources:ro
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

volumes:
  kafka:
  models:
  state:
  prometheus:
