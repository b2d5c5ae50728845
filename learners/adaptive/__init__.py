"""The default learner: a Boltzmann mixture over learners that correct the models' scores."""
