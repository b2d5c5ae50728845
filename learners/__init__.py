"""Features to action: classifiers, costs and learners. Nothing here knows of Kafka."""
