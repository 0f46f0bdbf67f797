//! The stated limits. `docs/specs.md` lists them.

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

// Past these a spec is refused.
pub const FILTER_BYTES: usize = 64 * KIB;
/// Names, keywords and operators. Values do not count, so that an `IN` list may be long.
pub const FILTER_TERMS: usize = 2_000;
pub const FILTER_DEPTH: usize = 32;
pub const TEMPLATE_BYTES: usize = 32 * KIB;
/// Names, values and signs.
pub const TEMPLATE_TERMS: usize = 2_000;
pub const TEMPLATE_BRANCHES: usize = 50;
/// Those between one pair of delimiters.
pub const TAG_TERMS: usize = 200;

// Past these a row is set aside.
/// One unit pays for one instruction or for 64 bytes, so this bounds both time and memory.
pub const TEMPLATE_FUEL: u64 = 1_000_000;
pub const TEXT_BYTES: usize = 8 * MIB;
/// Well below the 32,000 records that Chroma can return at once.
pub const CHUNKS: usize = 10_000;
pub const RECORD_METADATA_BYTES: usize = MIB;
/// Every chunk repeats the row's metadata.
pub const ROW_METADATA_BYTES: usize = 64 * MIB;
pub const DIMENSIONS: usize = 65_536;

/// The longest document that Chroma Cloud accepts. Longer text is split.
pub const DOCUMENT_BYTES: usize = 16 * KIB;
