//! The one hash that is stored.

use sha2::{Digest, Sha256};

/// The first 128 bits of SHA-256. Row authors choose the input, so it has to resist collisions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hash([u8; 16]);

impl Hash {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        let mut short = [0; 16];
        short.copy_from_slice(&Sha256::digest(bytes)[..16]);
        Self(short)
    }

    pub fn parse(hex: &str) -> Option<Self> {
        let mut bytes = [0; 16];
        hex::decode_to_slice(hex, &mut bytes).ok().map(|()| Self(bytes))
    }
}

impl std::fmt::Display for Hash {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_the_start_of_the_published_sha256_of_abc() {
        assert_eq!(Hash::of("abc").to_string(), "ba7816bf8f01cfea414140de5dae2223");
        assert_eq!(Hash::parse("ba7816bf8f01cfea414140de5dae2223"), Some(Hash::of("abc")));
    }
}
