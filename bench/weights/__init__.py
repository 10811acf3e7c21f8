"""Task success with real weights, on a server alone and through the gateway."""
