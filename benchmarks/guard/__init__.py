"""The guard against a model's own confidence, on logs of real models."""
