//! A text's size, in each unit that has a limit.

use std::ops::{Add, Sub};

#[derive(Clone, Copy)]
pub struct Size {
    pub tokens: usize,
    pub chars: usize,
    pub bytes: usize,
}

impl Size {
    pub fn within(self, limit: Self) -> bool {
        self.tokens <= limit.tokens && self.chars <= limit.chars && self.bytes <= limit.bytes
    }

    pub fn least(self) -> usize {
        self.tokens.min(self.chars).min(self.bytes)
    }

    pub fn scaled(self, times: usize, over: usize) -> Self {
        self.zip(self, |size, _| size.saturating_mul(times) / over.max(1))
    }

    fn zip(self, other: Self, join: impl Fn(usize, usize) -> usize) -> Self {
        Self {
            tokens: join(self.tokens, other.tokens),
            chars: join(self.chars, other.chars),
            bytes: join(self.bytes, other.bytes),
        }
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, usize::saturating_add)
    }
}

impl Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, usize::saturating_sub)
    }
}
