"""`python -m flows.precompile`, for the image and `make wheel`."""

from flows.precompile.targets import precompile

if __name__ == "__main__":
    precompile()
