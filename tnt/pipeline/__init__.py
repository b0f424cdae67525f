"""The stages of a run. `stages` calls them in order: prepare, forest, embed, teacher, student, evaluate, publish."""
