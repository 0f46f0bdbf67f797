//! The leader's duties.

mod follow;
mod upkeep;
