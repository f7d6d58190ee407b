"""Putting notes into timelines, and tracing a note's token back to its raw text.

`index` reads the notes and sorts them by timeline and time. `weaving` inserts their subwords among
the event tokens, each note between an opening and a closing marker. `tracing` leads back.
"""
