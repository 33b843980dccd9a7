"""The Python interface: the commands as functions, and the scikit-learn estimator."""
