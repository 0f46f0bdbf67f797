//! The crate through its public interface, on tables from real writers.

mod fixtures;
mod model;
mod schemas;
mod view;
