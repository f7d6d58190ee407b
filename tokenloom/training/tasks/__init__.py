"""Prediction tasks with any number of labels for each subject: ACES files and MEDS labels.

Start at `jobs.write_task_labels`, which runs these:

1. `aces` finds the task's predictions in the events, or `label_files` reads them. `label_tables`
   gives it the columns of each file.
2. `predictions` stores them on disk, and hands them back in the order of the timelines.
3. `indexing` counts the tokens up to each prediction time, and makes the files' rows.
4. `report` adds up the prevalence, and `flagged` lists the labels in doubt.
"""
