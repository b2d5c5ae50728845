"""EMBER (Anderson and Roth 2018): from raw records to tables in time order."""
