"""Training and prediction, as stages that the CLI, the Python API and the DAG all call. Start at run.py."""
