"""The dictionary: the parameters, vocabulary and shard files that prediction reads."""
