"""Changes of models: by a swap, by retiring those that are beaten, and by retraining."""
