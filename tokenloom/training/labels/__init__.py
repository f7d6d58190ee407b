"""Labels: timelines cut into a past and a future, and the outcomes on each side."""
