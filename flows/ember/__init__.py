"""The paper's experiment on EMBER."""
