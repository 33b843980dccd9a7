"""Settings, each declared once for every interface, and the pipeline config (TOML file) that holds them."""
