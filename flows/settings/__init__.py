"""One typed tree of settings, from a TOML file, variables and flags."""
