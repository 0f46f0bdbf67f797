//! The crate through its public interface, on tables from real writers.

mod cloud;
mod fixtures;
mod model;
mod remote;
mod schemas;
mod view;
