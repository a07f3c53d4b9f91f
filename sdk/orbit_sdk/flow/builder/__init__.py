"""The methods of `Flow`, the `w` of a workflow function, by subject. `flow` joins them into one class."""
