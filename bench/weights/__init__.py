"""Task success with real weights, on llama-server alone and through the gateway."""
