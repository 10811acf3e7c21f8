"""The responses and the conversations that the gateway stores, and their routes."""
