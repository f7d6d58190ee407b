"""The bounds past which the values of `text_value` are free text, not the choices of pick lists."""

# Charting systems' pick lists hold whole sentences, of up to some 130 characters in MIMIC-IV.
SHORT_TEXT_CHARACTERS = 200
MANY_TEXTS = 50_000  # distinct ones
