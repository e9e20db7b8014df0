# Airflow on PostgreSQL, Redis, the service and the dashboards, over one workspace. See
# docs/guides/packaging.md.
# There are no default passwords. Each goes into an address, so use letters and digits: `openssl rand -hex 24`.
name: clickgate

x-stores: &stores
  # The workspace's `stores:` settings read these two.
  CLICKGATE_DATABASE: postgresql+psycopg://clickgate:${POSTGRES_PASSWORD:?choose a password}@postgres/clickgate
  CLICKGATE_REDIS: redis://:${REDIS_PASSWORD:?choose a password}@redis:6379/0

x-clickgate: &clickgate
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  user: ${CLICKGATE_USER:?the workspace's owner, as UID:GID}
  volumes:
    - ${CLICKGATE_WORKSPACE:?the workspace's folder}:/workspace
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

x-pipeline: &pipeline
  <<: *clickgate
  build: {context: ., target: pipeline}

x-airflow-environment: &airflow-environment
  <<: *stores
  USER: clickgate
  CLICKGATE_WORKSPACES: /workspace
  AIRFLOW_HOME: /workspace/state/airflow-compose
  AIRFLOW__CORE__DAGS_FOLDER: /opt/clickgate/lib/python3.11/site-packages/clickgate/dags
  AIRFLOW__CORE__PLUGINS_FOLDER: /opt/clickgate/lib/python3.11/site-packages/clickgate/dags/plugins
  AIRFLOW__CORE__LOAD_EXAMPLES: "false"
  AIRFLOW__CORE__EXECUTOR: LocalExecutor
  AIRFLOW__CORE__PARALLELISM: "4"
  AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION: "false"
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://airflow:8080/execution/
  AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: admin:admin
  AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /tmp/passwords.json
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://clickgate:${POSTGRES_PASSWORD:?}@postgres/airflow
  AIRFLOW__API__BASE_URL: http://127.0.0.1:8080
  AIRFLOW__API__SECRET_KEY: ${AIRFLOW_SIGNING_KEY:?choose 64 or more random characters}
  AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_SIGNING_KEY:?}

x-airflow-worker: &airflow-worker
  <<: *pipeline
  entrypoint: [airflow]
  environment: *airflow-environment
  depends_on:
    airflow: {condition: service_healthy}

services:
  postgres:
    image: postgres:17.6-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: clickgate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    configs:
      - {source: databases, target: /docker-entrypoint-initdb.d/airflow.sql}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      # Over TCP, which the server that runs the first-start scripts does not listen on.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, clickgate]
      interval: 5s

  redis:
    image: redis:7.4.5-bookworm
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --requirepass, "${REDIS_PASSWORD:?}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    volumes: [redis:/data]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s

  airflow:
    <<: *pipeline
    entrypoint: [sh, -ec]
    command:
      - |
        printf '{"admin": "%s"}' "$$AIRFLOW_PASSWORD" > /tmp/passwords.json
        airflow db migrate
        exec airflow api-server --host 0.0.0.0 --port 8080
    environment:
      <<: *airflow-environment
      AIRFLOW_PASSWORD: ${AIRFLOW_PASSWORD:?choose a password for Airflow's user admin}
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8080/api/v2/monitor/health').raise_for_status()"]
      interval: 10s
      start_period: 5m

  scheduler:
    <<: *airflow-worker
    command: [scheduler, --skip-serve-logs]

  dag-processor:
    <<: *airflow-worker
    command: [dag-processor]

  triggerer:
    <<: *airflow-worker
    command: [triggerer, --skip-serve-logs]

  service:
    <<: *clickgate
    build: {context: ., target: serving}
    environment:
      <<: *stores
      CLICKGATE_TOKEN: ${CLICKGATE_TOKEN:?choose a token for the service}
    ports: ["127.0.0.1:3000:3000"]

  follow:
    <<: *pipeline
    profiles: [follow]  # docker compose --profile follow up
    entrypoint: [clickgate, -C, /workspace]
    command: [follow, --beside-airflow]
    environment:
      <<: *stores
      USER: clickgate

  dashboards:
    <<: *pipeline
    entrypoint: [python, -m, clickgate.monitoring.ui]
    command: [/workspace, "8000", 0.0.0.0]
    environment: *stores
    ports: ["127.0.0.1:8000:8000"]

configs:
  databases:
    content: CREATE DATABASE airflow;

volumes:
  postgres:
  redis:
