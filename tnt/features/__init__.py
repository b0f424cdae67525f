"""From raw columns to numbers: types, vocabularies, encodings and bins."""
