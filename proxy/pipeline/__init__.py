"""One Turn from end to end: a replica is chosen, tries are made and judged, and the events are delivered."""
