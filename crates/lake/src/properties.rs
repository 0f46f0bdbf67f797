//! Catalog properties: the user's, and those that a REST catalog lays over and under them.

use std::{collections::BTreeMap, path::Path, str::FromStr, sync::Arc};

use icesync_api::{
    Fault, Reason, Result,
    config::{CatalogConfig, read_secret},
};
use secrecy::ExposeSecret;

pub(crate) type Served = Arc<BTreeMap<String, String>>;

#[derive(Clone)]
enum Layer {
    User(Arc<CatalogConfig>),
    /// Taken literally: a server must not be able to name a file or variable of ours.
    Served(Served),
}

impl Layer {
    fn get(&self, name: &str) -> Result<Option<String>> {
        let config = match self {
            Self::Served(values) => return Ok(values.get(name).cloned()),
            Self::User(config) => config,
        };
        let (variable, file) = (config.get(&format!("{name}-env")), config.get(&format!("{name}-file")));
        // Here the suffixes follow a dash.
        let respell = |fault: Fault| invalid(fault.to_string().replace("_env`", "-env`").replace("_file`", "-file`"));
        let secret = read_secret(&format!("catalog.{name}"), variable, file.map(Path::new)).map_err(respell)?;
        Ok(secret.map(|secret| secret.expose_secret().to_owned()).or_else(|| config.get(name).map(str::to_owned)))
    }
}

/// The first layer that has a property decides it.
#[derive(Clone)]
pub(crate) struct Properties(Vec<Layer>);

impl Properties {
    pub fn new(config: &CatalogConfig) -> Self {
        Self(vec![Layer::User(Arc::new(config.clone()))])
    }

    pub fn overridden_by(mut self, values: &Served) -> Self {
        self.0.insert(0, Layer::Served(values.clone()));
        self
    }

    pub fn with_defaults(mut self, values: &Served) -> Self {
        self.0.push(Layer::Served(values.clone()));
        self
    }

    /// Reads `<name>-file` and `<name>-env` anew on each call, so that a rotated secret takes effect.
    pub fn get(&self, name: &str) -> Result<Option<String>> {
        self.any(&[name])
    }

    /// A property that has several spellings.
    pub fn any(&self, names: &[&str]) -> Result<Option<String>> {
        let values = self.0.iter().flat_map(|layer| names.iter().map(|name| layer.get(name)));
        values.filter_map(Result::transpose).find(|value| !value.as_ref().is_ok_and(String::is_empty)).transpose()
    }

    pub fn parsed<T: FromStr>(&self, names: &[&str], expected: &str) -> Result<Option<T>> {
        let wrong = |_| invalid(format!("`catalog.{}` must be {expected}", names[0]));
        self.any(names)?.map(|value| value.to_lowercase().parse().map_err(wrong)).transpose()
    }

    pub fn flag(&self, names: &[&str]) -> Result<Option<bool>> {
        self.parsed(names, "true or false")
    }

    /// The one layer that decides any of `names`. The parts of a credential must not come from different ones.
    pub fn source_of(&self, names: &[&str]) -> Self {
        let layers = self.0.iter().map(|layer| Self(vec![layer.clone()]));
        layers.into_iter().find(|layer| !matches!(layer.any(names), Ok(None))).unwrap_or(Self(Vec::new()))
    }

    /// The properties that start with `prefix`, without it.
    pub fn under(&self, prefix: &str) -> Result<BTreeMap<String, String>> {
        let mut found = BTreeMap::new();
        for layer in &self.0 {
            let (names, suffixes) = match layer {
                Layer::User(config) => (config.0.keys(), ["-env", "-file"].as_slice()),
                Layer::Served(values) => (values.keys(), [].as_slice()),
            };
            for name in names.filter_map(|name| name.strip_prefix(prefix)) {
                let name = suffixes.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name);
                found.extend(self.get(&format!("{prefix}{name}"))?.map(|value| (name.to_owned(), value)));
            }
        }
        Ok(found)
    }
}

pub(crate) fn invalid(message: impl Into<String>) -> Fault {
    Fault::stalled(Reason::InvalidConfig, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_user_can_name_a_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "secret\n").unwrap();
        let names = BTreeMap::from([("token-file".to_owned(), file.path().display().to_string())]);
        assert_eq!(Properties::new(&CatalogConfig(names.clone())).get("token").unwrap().unwrap(), "secret");
        let served = Properties::new(&CatalogConfig::default()).overridden_by(&Arc::new(names));
        assert_eq!(served.get("token").unwrap(), None);
    }
}
