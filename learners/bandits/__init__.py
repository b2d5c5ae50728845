"""Learners that see only what the chosen action cost.

They follow Luo, Agarwal and Langford, "Efficient Contextual Bandits in Non-stationary Worlds".
BanditBatch are counted in feedback received, and costs are scaled to losses in [0, 1].
"""
