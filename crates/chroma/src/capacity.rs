//! How much Chroma is asked for at once.

use std::num::NonZeroUsize;

use crate::{Chroma, Error, Operation};

/// The most that a distributed Chroma announces. A single node announces SQLite's limit, which is over 5,000.
const DISTRIBUTED_BATCH_SIZE: usize = 1000;
/// Chroma Cloud's quotas are below what it announces.
const CLOUD: Capacity = Capacity { records: 300, updates: 300, writes: 4 };
/// A single node applies one write at a time, and others only contend for its database. Each write reads again all
/// that came since the index was last saved, which it is after 1,000 records.
const SINGLE_NODE: Capacity = Capacity { records: 1200, updates: 2400, writes: 1 };

#[derive(Clone, Copy)]
pub struct Capacity {
    /// The most records in one read or write.
    pub records: usize,
    /// The same for metadata updates, which keep Chroma from other work for much less time.
    pub updates: usize,
    /// The most writes under way to one collection.
    pub writes: usize,
}

impl Capacity {
    pub fn of(self, operation: Operation) -> usize {
        if operation == Operation::Update { self.updates } else { self.records }
    }
}

impl Chroma {
    pub async fn capacity(&self) -> Result<Capacity, Error> {
        let (announced, config) = (self.limits().await?.max_batch_size, &self.transport.config);
        let default = if announced > DISTRIBUTED_BATCH_SIZE { SINGLE_NODE } else { CLOUD };
        let most = |default| announced.clamp(1, config.batch_size.map_or(default, NonZeroUsize::get));
        let writes = config.concurrency.map_or(default.writes, NonZeroUsize::get);
        Ok(Capacity { records: most(default.records), updates: most(default.updates), writes })
    }
}
