"""Model inputs, defined once for both training and scoring."""
