"""One Turn from end to end: a replica is chosen, tries are made and judged, and the events are delivered."""

from proxy.pipeline.pipeline import Pipeline

__all__ = ["Pipeline"]
