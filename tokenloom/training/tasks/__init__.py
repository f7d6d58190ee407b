"""Prediction tasks with any number of labels for each subject: ACES files and MEDS labels."""
