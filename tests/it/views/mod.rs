//! Recordings and what is rendered from them.
