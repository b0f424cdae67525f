"""What a run stands on: engines, storage, shards, manifests, locks and progress. It knows nothing of trees."""
