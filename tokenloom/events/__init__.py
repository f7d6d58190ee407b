"""Events to bins, lookup and token timelines."""
