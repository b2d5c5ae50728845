"""The dataflow's ends: reading, merging, publishing and recovery, with confluent-kafka."""
