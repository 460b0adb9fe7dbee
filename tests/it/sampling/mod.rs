//! True stacks and unharmed targets.
