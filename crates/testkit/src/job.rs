//! A job as it stands in etcd.

use std::fmt;
use std::ops::Deref;

use serde_json::Value;

/// Reads like its JSON: `job["last_error"]`.
#[derive(Clone, PartialEq)]
pub struct Job(pub Value);

impl Job {
    pub fn status(&self) -> &str {
        self["status"].as_str().unwrap_or_default()
    }

    pub fn reason(&self) -> &str {
        self["reason"].as_str().unwrap_or_default()
    }

    pub fn error(&self) -> &str {
        self["last_error"].as_str().unwrap_or_default()
    }

    pub fn is_finished(&self) -> bool {
        ["COMPLETED", "FAILED"].contains(&self.status())
    }

    /// The snapshot that a collection reached.
    pub fn snapshot(&self, collection: &str) -> Option<i64> {
        self["results"][collection]["snapshot"].as_str()?.parse().ok()
    }

    /// A figure such as `texts_embedded`, summed over the job's collections.
    pub fn count(&self, name: &str) -> u64 {
        let results = self["results"].as_object().unwrap_or_else(|| panic!("the job has no results: {self:?}"));
        results.values().map(|result| result[name].as_u64().unwrap_or_else(|| panic!("no {name} in {self:?}"))).sum()
    }

    /// Checks that the job failed for this reason, and that its error has each of these words.
    #[track_caller]
    pub fn assert_failed(&self, reason: &str, words: &[&str]) {
        assert_eq!((self.status(), self.reason()), ("FAILED", reason), "{self:?}");
        for word in words {
            assert!(self.error().contains(word), "`{word}` is not in the error of {self:?}");
        }
    }
}

impl Deref for Job {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#}", self.0)
    }
}
