"""Ways to turn a model and a record into an estimate. None knows a particular structure."""
