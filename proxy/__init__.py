"""truestream: what the model wrote is what the client gets.

Only the names exported here are public. Every module of this package is internal.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
