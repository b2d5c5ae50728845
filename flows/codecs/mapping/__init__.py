"""Other people's messages as our own, which the one `Decoder` then reads."""
