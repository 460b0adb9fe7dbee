//! Labels and the model report.
