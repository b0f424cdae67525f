"""The steps of the first stage, which `tnt.pipeline.prepare` calls in order."""
