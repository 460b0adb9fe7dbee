//! Finding simulations, without stopping any process.
