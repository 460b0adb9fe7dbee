//! From a live target to batches of a recording.
