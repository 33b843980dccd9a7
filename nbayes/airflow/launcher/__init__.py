"""Running a private Airflow installation in one directory."""
