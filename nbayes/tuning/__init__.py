"""Feature selection before counting; hyperparameter tuning and validation after it."""
