//! Why a read ended early.

use std::fmt::Display;

use icesync_api::{Fault, Reason};

pub(crate) type Read<T> = Result<T, Error>;

#[derive(Clone, Debug)]
pub(crate) enum Error {
    /// The file at this path does not exist, as happens once its snapshot has expired.
    Gone(String),
    /// Bytes that do not parse. They may have been damaged on their way, so they get a few more tries.
    Damaged {
        path: String,
        why: String,
    },
    /// Nobody waits for the result any more.
    Cancelled,
    Fault(Fault),
}

impl Error {
    pub fn damaged(path: &str, why: impl Display) -> Self {
        Self::Damaged { path: path.into(), why: why.to_string() }
    }

    pub fn unreadable(message: impl Into<String>) -> Self {
        Self::Fault(Fault::stalled(Reason::UnreadableTable, message))
    }

    pub fn encrypted(path: &str) -> Self {
        Self::unreadable(format!(
            "{path} uses Iceberg's table encryption, which icesync cannot read; sync from a table that relies on \
             the store's own encryption"
        ))
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let message = match error {
            Error::Fault(fault) => return fault,
            Error::Gone(path) => format!(
                "{path} does not exist; its snapshot may have just expired, or the warehouse is not visible here \
                 under that path"
            ),
            Error::Damaged { path, why } => format!("{path} is damaged or incomplete: {why}"),
            Error::Cancelled => "reading the table was interrupted".into(),
        };
        Self::failed(Reason::StorageUnavailable, message)
    }
}
