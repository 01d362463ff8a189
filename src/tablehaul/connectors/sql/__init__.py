"""What SQL engines share. Each engine's folder states only how it differs."""
