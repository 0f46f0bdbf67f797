//! One test for each fault that icesync promises to survive. Each ends in a comparison with the rows of the table.

mod chroma;
mod crashes;
mod embedder;
mod etcd;
mod late_writes;
mod pressure;
pub mod scene;
mod storage;
mod takeover;
