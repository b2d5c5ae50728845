"""Off-policy estimates: what another policy would have cost on the events of a log."""
