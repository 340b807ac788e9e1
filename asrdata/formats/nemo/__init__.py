"""Reading NeMo manifests, plain or beside tars."""
