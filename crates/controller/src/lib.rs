//! The job life cycle, leader duties and HTTP endpoints.
