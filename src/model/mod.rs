//! What frames mean to a modeller: rules, labels, operations and hints.
