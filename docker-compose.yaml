# A single-node Hadoop with nbayes installed, and Airflow beside it: see docs/hadoop-single-node.md.
#
#   docker compose up --build --wait
#   docker compose logs airflow     # its address and password
#   docker compose run --rm tests
#
# All services share the NameNode's network, so "localhost" means the same in each of them, on the host, and
# in the configuration that `make hadoop-up` uses.
name: nbayes

x-node: &node
  build:
    context: .
    dockerfile: hadoop/Dockerfile
  init: true
  environment:
    HADOOP_WEB_HOST: 0.0.0.0
  volumes:
    - data:/var/hadoop/data

x-health: &health
  interval: 5s
  timeout: 15s
  retries: 24
  start_period: 10m # Failures don't count until then, and the first success ends it.

services:
  namenode:
    <<: *node
    command: [hadoop/cluster, run, namenode]
    healthcheck:
      <<: *health
      test: [CMD, hadoop/cluster, healthy, namenode]
    # Hadoop without Kerberos runs anyone's code. Never publish these beyond 127.0.0.1.
    ports:
      - 127.0.0.1:9870:9870 # NameNode: WebHDFS
      - 127.0.0.1:9864:9864 # DataNode: WebHDFS
      - 127.0.0.1:8088:8088 # ResourceManager: REST
      - 127.0.0.1:8080:8080 # Airflow

  datanode:
    <<: *node
    command: [hadoop/cluster, run, datanode]
    network_mode: service:namenode
    depends_on:
      namenode: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, hadoop/cluster, healthy, datanode]

  resourcemanager:
    <<: *node
    command: [hadoop/cluster, run, resourcemanager]
    network_mode: service:namenode
    healthcheck:
      <<: *health
      test: [CMD, hadoop/cluster, healthy, resourcemanager]

  nodemanager:
    <<: *node
    command: [hadoop/cluster, run, nodemanager]
    network_mode: service:namenode
    depends_on:
      datanode: {condition: service_healthy}
      resourcemanager: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, hadoop/cluster, healthy, nodemanager]

  # The scheduler, the DAG processor and the API server. For your own classifiers, mount a directory of TOML
  # files and name it in place of the example. A triggered run may name any path, unless you set
  # AIRFLOW__NBAYES__ALLOWED_DIRECTORIES. The runner and the job configuration come only from the TOML file.
  airflow:
    <<: *node
    # A published port can't reach the container's loopback.
    command: [nbayes, ui, hadoop/tickets.toml, --host, 0.0.0.0, --home, /var/airflow]
    network_mode: service:namenode
    volumes:
      - airflow:/var/airflow
    stop_grace_period: 30s # to kill the jobs that it has running
    depends_on:
      nodemanager: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8080/api/v2/monitor/health"]

  tests:
    <<: *node
    profiles: [tests]
    command: [pytest, -p, "no:cacheprovider", tests/hadoop, --ignore, tests/hadoop/kerberos, --ignore, tests/hadoop/nodes]
    network_mode: service:namenode
    pid: service:nodemanager # Some tests inspect the tasks' processes.
    depends_on:
      nodemanager: {condition: service_healthy}

volumes:
  airflow:
  data:
