//! How a row becomes records.
