"""From a sample of other people's messages, the `[events]` and `[labels]` that read them."""
