//! End-to-end tests. They run the real binary, and look at etcd and Chroma through clients of their own.

mod bad_input;
mod chaos;
mod cli;
mod faults;
mod fixtures;
mod history;
mod inference;
mod jobs;
mod keys;
mod leader;
mod least_work;
mod models;
mod observe;
mod ordering;
mod random_histories;
mod replicas;
mod scheduling;
mod security;
mod specs;
mod stamps;
