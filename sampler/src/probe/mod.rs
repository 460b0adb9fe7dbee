//! Reads Python variables that a rule asks for, from frames that the rule names.
