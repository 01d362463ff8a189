"""The pipeline model, and reading it from YAML."""
