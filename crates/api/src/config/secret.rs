//! Secrets and files that the config names.

use std::path::Path;

use secrecy::SecretString;

use crate::{Fault, Reason, Result};

/// The secret that `<setting>_env` or `<setting>_file` names. It is read anew on each call, so that a rotated
/// file takes effect without a restart.
pub fn read_secret(setting: &str, variable: Option<&str>, file: Option<&Path>) -> Result<Option<SecretString>> {
    // The variable's name is not repeated: people paste the secret itself there.
    let unset = || format!("the variable that `{setting}_env` names is not set; set it where icesync runs");
    let secret = match (variable, file) {
        (Some(_), Some(_)) => Err(format!("both `{setting}_env` and `{setting}_file` are set; keep one")),
        (Some(variable), None) => std::env::var(variable).map_err(|_| unset()),
        (None, Some(file)) => std::fs::read_to_string(file).map_err(|error| unreadable(file, &error)),
        (None, None) => return Ok(None),
    };
    let secret = secret.map_err(|why| Fault::stalled(Reason::InvalidConfig, why))?;
    Ok(Some(secret.trim_start_matches('\u{feff}').trim().into()))
}

pub fn read_file(file: &Path) -> Result<Vec<u8>> {
    std::fs::read(file).map_err(|error| Fault::stalled(Reason::InvalidConfig, unreadable(file, &error)))
}

fn unreadable(file: &Path, error: &std::io::Error) -> String {
    format!("cannot read {}: {error}; check the path and its permissions", file.display())
}
