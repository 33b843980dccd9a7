# Values reach nbayes through the environment, so that no shell splits or expands a path.
.PHONY: run ui
RUN_EXAMPLE := $(dir $(lastword $(MAKEFILE_LIST)))../scripts/run_example.py

run: export NBAYES_TRAIN := $(value TRAIN)
run: export NBAYES_PREDICT := $(value PREDICT)
run: export NBAYES_CONF := $(value CONF)
run: setup ## Run the DAG on the example, or on TRAIN=… PREDICT=…; CONF='{"shards": 3}' sets Params
	@$(BIN)/python $(RUN_EXAMPLE)

ui: export NBAYES_CONFIG := $(value CONFIG)
ui: setup ## Start Airflow on loopback with the example, or with CONFIG=my.toml; PORT=8080
	@exec $(BIN)/nbayes ui --home .airflow/ui $(if $(PORT),--port $(PORT))
