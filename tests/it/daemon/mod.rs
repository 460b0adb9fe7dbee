//! `ps` and `daemon`.
