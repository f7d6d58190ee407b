"""Labels: timelines cut into a past and a future, and the outcomes on each side.

To follow a timeline to its label, start at `jobs.write_labels`, which runs these:

1. `plan` decides which words are outcomes. `scan` finds in the events those that no token shows.
2. `cutting.cut_batch` finds each timeline's cut, which is its prediction time. A label is true if
   the outcome comes after the cut and within the horizon.
3. `jobs` writes the files, and `report` words the counts and warnings.
"""
