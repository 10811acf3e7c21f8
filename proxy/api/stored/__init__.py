"""The parts of the APIs that refer to earlier requests.

A request is expanded, as JSON, into the one that a client without a store would have sent. Only then does its API read
it, so nothing here knows the types of items or blocks.
"""
