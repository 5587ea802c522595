"""The scenario format: reading, models and validation."""
