"""LightGBM models: training, loading and scoring."""
