# mfg-ops on one host, with Celery workers. docs/deployment.md explains it.
#   docker/make-secrets
#   docker compose up --detach --build --scale worker=2
name: mfg-ops

x-service: &service
  restart: unless-stopped
  logging: {driver: local}

x-image: &image
  <<: *service
  image: mfg-ops:local
  pull_policy: never
  init: true

x-healthcheck: &healthcheck
  interval: 15s
  timeout: 30s
  retries: 5
  start_period: 120s

x-airflow: &airflow
  <<: *image
  env_file: [{path: .env, required: false}]  # It defines the variables that plant.yaml references.
  volumes:
    - {type: bind, source: "${PLANT_CONFIG:-./plant.yaml}", target: /opt/mfg-ops/plant.yaml, read_only: true, bind: {create_host_path: false}}
    - airflow-logs:/var/lib/airflow/logs
  environment: &airflow-environment
    AIRFLOW_HOME: /var/lib/airflow
    AIRFLOW__API__BASE_URL: ${AIRFLOW_PUBLIC_URL:-http://localhost:${AIRFLOW_PORT:-8080}}
    AIRFLOW__API__SECRET_KEY: ${AIRFLOW_SECRET_KEY:?run docker/make-secrets}
    AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_JWT_SECRET:?run docker/make-secrets}
    AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD:?run docker/make-secrets}@redis:6379/0
    AIRFLOW__CELERY__EXTRA_CELERY_CONFIG: '{"imports": ["mfg_ops.steps.libraries"]}'  # Imported once per worker, not per task.
    AIRFLOW__CELERY__WORKER_CONCURRENCY: ${TASKS_PER_WORKER:-2}
    AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION: "false"
    AIRFLOW__CORE__DAGS_FOLDER: /opt/mfg-ops/dags
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__EXECUTOR: CeleryExecutor
    AIRFLOW__CORE__FERNET_KEY: ${AIRFLOW_FERNET_KEY:?run docker/make-secrets}
    AIRFLOW__CORE__LOAD_EXAMPLES: "false"
    AIRFLOW__CORE__MAX_ACTIVE_TASKS_PER_DAG: ${NIGHT_TASKS:-3}  # One below the worker slots, to reserve one for the monitoring DAG.
    AIRFLOW__CORE__PARALLELISM: 256
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /var/lib/airflow/passwords.json
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: admin:admin,viewer:viewer
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://airflow:${AIRFLOW_DB_PASSWORD:?run docker/make-secrets}@postgres:5432/airflow
    AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT: ${LOST_TASK_SECONDS:-120}
    AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT: ${QUEUED_TASK_SECONDS:-600}
    AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT_CHECK_INTERVAL: 15
    MFG_OPS_CONFIG: /opt/mfg-ops/plant.yaml
    MFG_OPS_HOME: /var/lib/airflow/mfg-ops
    MFG_OPS_DEFAULT_MLFLOW: http://mlflow:5000
    MFG_OPS_DEFAULT_SOURCE: postgresql://source:${SOURCE_DB_PASSWORD:?run docker/make-secrets}@postgres:5432/source
    MFG_OPS_DEFAULT_STORE: postgresql://store:${STORE_DB_PASSWORD:?run docker/make-secrets}@postgres:5432/store
    MFG_OPS_MLFLOW_PAGE: &mlflow-public-url ${MLFLOW_PUBLIC_URL:-http://localhost:${MLFLOW_PORT:-5000}}
    MLFLOW_DISABLE_TELEMETRY: "true"
    MLFLOW_TRACKING_USERNAME: admin
    MLFLOW_TRACKING_PASSWORD: ${MLFLOW_ADMIN_PASSWORD:?run docker/make-secrets}
    OMP_NUM_THREADS: ${CORES_PER_TASK:-1}
    # env_file would also pass these secrets, which Airflow does not need.
    POSTGRES_PASSWORD: ""
    MLFLOW_DB_PASSWORD: ""
    MLFLOW_SECRET_KEY: ""
    READER_DB_PASSWORD: ""
    MFG_OPS_API_TOKEN: ""
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

services:
  postgres:
    <<: *service
    image: postgres:${POSTGRES_IMAGE_TAG:-18.6-trixie}
    command: [postgres, -c, max_connections=300, -c, shared_buffers=512MB, -c, work_mem=64MB, -c, jit=off, -c, log_min_error_statement=panic]
    shm_size: 512mb
    environment:
      PGDATA: /var/lib/postgresql/data  # The image's default differs between major versions.
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run docker/make-secrets}
      AIRFLOW_DB_PASSWORD: ${AIRFLOW_DB_PASSWORD:?run docker/make-secrets}
      MLFLOW_DB_PASSWORD: ${MLFLOW_DB_PASSWORD:?run docker/make-secrets}
      READER_DB_PASSWORD: ${READER_DB_PASSWORD:?run docker/make-secrets}
      SOURCE_DB_PASSWORD: ${SOURCE_DB_PASSWORD:?run docker/make-secrets}
      STORE_DB_PASSWORD: ${STORE_DB_PASSWORD:?run docker/make-secrets}
    ports: ["127.0.0.1:${POSTGRES_PORT:-5433}:5432"]
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./docker/create-databases.sh:/docker-entrypoint-initdb.d/create-databases.sh:ro
      - ./docker/create-reader.sh:/docker-entrypoint-initdb.d/create-reader.sh:ro
    healthcheck: {<<: *healthcheck, test: [CMD, pg_isready, --dbname, "postgresql://postgres@127.0.0.1:5432"]}

  redis:
    <<: *service
    image: redis:8.8.0-trixie
    user: redis
    command:
      - sh
      - -c
      - |
        exec redis-server --bind 0.0.0.0 --port 6379 --dir /data --appendonly yes - <<CONFIG
        requirepass $$REDISCLI_AUTH
        CONFIG
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run docker/make-secrets}
    volumes: [redis:/data]
    healthcheck: {<<: *healthcheck, test: [CMD-SHELL, "redis-cli -p 6379 ping | grep -q PONG"]}

  mlflow:
    <<: *image
    # Only this service builds the shared image, because parallel builds of one tag can conflict.
    build: {context: ., dockerfile: docker/Dockerfile}
    command: [/opt/mfg-ops/docker/start-mlflow, --host, 0.0.0.0, --port, "5000", --artifacts-destination, /var/lib/mlflow/artifacts]
    environment:
      DATABASE_URL: postgresql+psycopg2://mlflow@postgres:5432/mlflow
      PGPASSWORD: ${MLFLOW_DB_PASSWORD:?run docker/make-secrets}
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_ADMIN_PASSWORD:?run docker/make-secrets}
      MLFLOW_AUTH_CONFIG_PATH: /var/lib/mlflow/auth.ini
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_ENABLE_AI_GATEWAY: "false"
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?run docker/make-secrets}
      MLFLOW_PUBLIC_URL: *mlflow-public-url
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,localhost:*,127.0.0.1:*
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:${MLFLOW_PORT:-5000}:5000"]
    volumes: [mlflow:/var/lib/mlflow]
    healthcheck: {<<: *healthcheck, test: [CMD, curl, --fail, --silent, "http://127.0.0.1:5000/health"]}
    depends_on:
      postgres: {condition: service_healthy}

  # Migrates Airflow's database. The store is migrated by the first process that opens it.
  migrate:
    <<: *airflow
    restart: "no"
    command: [airflow, db, migrate]
    depends_on:
      postgres: {condition: service_healthy}

  api-server:
    <<: *airflow
    command: [/opt/mfg-ops/docker/start-api-server, --host, 0.0.0.0, --port, "8080"]
    environment:
      <<: *airflow-environment
      AIRFLOW_ADMIN_PASSWORD: ${AIRFLOW_ADMIN_PASSWORD:?run docker/make-secrets}
      AIRFLOW_VIEWER_PASSWORD: ${AIRFLOW_VIEWER_PASSWORD:?run docker/make-secrets}
      MFG_OPS_API_TOKEN: ${MFG_OPS_API_TOKEN:?run docker/make-secrets}
    ports: ["127.0.0.1:${AIRFLOW_PORT:-8080}:8080"]
    healthcheck: {<<: *healthcheck, test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8080/api/v2/monitor/health"]}

  scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]
    healthcheck: {<<: *healthcheck, test: [CMD, airflow, jobs, check, --job-type, SchedulerJob, --local]}

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
    healthcheck: {<<: *healthcheck, test: [CMD, airflow, jobs, check, --job-type, DagProcessorJob, --local]}

  worker:
    <<: *airflow
    command: [sh, -c, 'exec airflow celery worker --skip-serve-logs --celery-hostname "celery@$$HOSTNAME" --pid "/tmp/$$HOSTNAME-$$$$.pid"']
    stop_grace_period: 5m
    healthcheck:
      <<: *healthcheck
      test: [CMD-SHELL, 'celery --broker "$$AIRFLOW__CELERY__BROKER_URL" inspect ping --timeout 10 --destination "celery@$$HOSTNAME"']
    depends_on:
      api-server: {condition: service_healthy}
      mlflow: {condition: service_healthy}
      redis: {condition: service_healthy}

  # Loads a simulated plant and triggers a nightly run. It needs PLANT_CONFIG=./mfg_ops/demo/plant.yaml.
  demo:
    <<: *airflow
    profiles: [demo]
    restart: "no"
    command: [sh, -c, "mfg-ops demo --load-only && until airflow dags trigger mfg_ops_night; do sleep 5; done"]
    depends_on:
      dag-processor: {condition: service_healthy}

volumes:
  airflow-logs:
  mlflow:
  postgres:
  redis:
