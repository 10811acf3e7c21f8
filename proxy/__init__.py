"""The gateway. Every module here is internal, and what programs may import is in the package `truestream`."""

__version__ = "0.1.0"
__all__ = ["__version__"]
