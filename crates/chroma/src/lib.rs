//! Chroma's HTTP API.
