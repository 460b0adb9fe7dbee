//! Interned stacks, filters and totals.
