"""Training the model that diagnoses TCP flows."""
