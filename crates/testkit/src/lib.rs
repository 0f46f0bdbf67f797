//! Real servers, fault proxies and table writers for tests.
