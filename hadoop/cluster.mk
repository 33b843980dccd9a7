# The single-node Hadoop: see docs/hadoop-single-node.md. The including Makefile defines BIN and setup.
.PHONY: hadoop-up hadoop-down test-hadoop test-hadoop-slow test-cluster test-kerberos bench-hadoop

# Tasks inherit the NodeManager's PATH, so their python3 is the one that has nbayes.
WITH_VENV = PATH="$(abspath $(BIN)):$$PATH"
ON_ONE_NODE = $(WITH_VENV) hadoop/cluster with $(BIN)/pytest tests/hadoop --ignore tests/hadoop/kerberos --ignore tests/hadoop/nodes

hadoop-up: setup ## Start HDFS and YARN on loopback, and write .hadoop/env
	$(WITH_VENV) hadoop/cluster up

hadoop-down: ## Stop them, and every task
	hadoop/cluster down

test-hadoop: setup $(WEED) ## Run the integration tests on that cluster
	$(ON_ONE_NODE) -m 'not slow'

test-hadoop-slow: setup $(WEED) ## Run the slowest of them, which CI leaves out
	$(ON_ONE_NODE) -m slow

test-cluster: setup ## Lose nodes and fail over, on a cluster of several nodes; needs Linux and 8 GB
	hadoop/nodes/cluster with $(BIN)/pytest tests/hadoop/nodes $(ONLY)

test-kerberos: setup ## The same cluster with Kerberos and TLS; needs a KDC's programs and libkrb5-dev
	$(or $(UV),uv) sync --inexact --extra kerberos
	$(WITH_VENV) hadoop/kerberos/cluster with $(BIN)/pytest tests/hadoop/kerberos

bench-hadoop: setup ## Time nbayes on that cluster; SIZE=200 (MB), ONLY=predict,large,mrjob,mahout
	$(WITH_VENV) hadoop/cluster with $(BIN)/python -m benchmarks.hadoop $(SIZE:%=--size %) $(ONLY:%=--only %)
