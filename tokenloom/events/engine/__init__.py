"""The fast way from events to timelines. Property tests hold it equal to `events.reference`.

`jobs.py` chains the passes, each of which works on one chunk of integer arrays at a time. Terms:

- A *reading* is a file of events as chunks. The steps of a run share it.
- A *chunk* is a batch of events as integer arrays, grouped by subject.
- A *code-text* is a distinct pair of code and text value. Only these are kept as strings.
- An *event type* is a code-text with a bin or with none: all that decides an event's words.
- A *rank* is an event type's position in the order of simultaneous events.
- A *shard* is a group of whole subjects, which becomes one row group of the output.
"""
