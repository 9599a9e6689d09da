"""The data root: the LMDB store, its lock, read models and artifacts."""
