"""One timeline or document, decoded, as lines of text or as a page."""
