//! Who may connect, which tables may go where, and what must reach no log.

mod audit;
mod connections;
mod leaks;
mod tables;
