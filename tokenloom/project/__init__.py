"""A project: its file, the steps that make its outputs, and what is out of date."""
