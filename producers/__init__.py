"""What makes the job's input: messages, the client, tables, EMBER and simulations."""
