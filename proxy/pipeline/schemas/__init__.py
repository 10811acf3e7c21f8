"""The work on schemas that a request has done in a worker process, and the cache of its results."""
