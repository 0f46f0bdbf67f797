//! The control plane's view of etcd.
