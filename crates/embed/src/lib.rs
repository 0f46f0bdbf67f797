//! Local and hosted embedders.
