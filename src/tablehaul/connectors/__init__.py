"""Sources and destinations. `protocols` is their contract with the engine."""
