"""Labels: timelines cut into a past and a future, and the outcomes on each side.

To follow a timeline to its label, start at `jobs.write_labels`, which runs these:

1. `planning` gathers all that the timelines do not tell. `search` finds in the events the words
   that no token shows, `plan` decides which words are outcomes, and `bounds` reads when each
   subject's record starts and ends.
2. `cutting.cut_batch` finds each timeline's cut, which is its prediction time. A label is true if
   the outcome comes after the cut and within the horizon.
3. `tables` makes the rows, `jobs` and `meds` write the files, and `report` words the counts and
   warnings.
"""
