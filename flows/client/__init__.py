"""`boltzflow.Client`, which can also wait for an event's decision from the running job."""
