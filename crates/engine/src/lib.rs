//! Makes a collection equal a snapshot.
