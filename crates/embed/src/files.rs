//! A model's files, in a folder or in the Hugging Face cache.

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::Duration,
};

use hf_hub::{HFClient, HFClientBuilder, HFError, HFRepository, RepoTypeModel};
use icesync_api::{Fault, Reason, Result, causes, config::read_file};
use serde_json::Value;

use crate::{blocking, invalid_config};

/// Every model has it, so it is the file by which a branch is resolved to a commit.
const FIRST_FILE: &str = "tokenizer.json";

const LONGEST_DOWNLOAD: Duration = Duration::from_secs(1800);

pub struct Files {
    name: String,
    /// The folder, or the cache's snapshot of one commit.
    root: PathBuf,
    hub: Option<Hub>,
}

impl Files {
    /// `name` is a folder if there is one, and else a repository.
    pub async fn open(name: &str, revision: Option<&str>) -> Result<Self> {
        if Path::new(name).is_dir() {
            return Ok(Self { name: name.into(), root: name.into(), hub: None });
        }
        let is_word = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        match name.split_once('/') {
            Some((owner, model)) if is_word(owner) && is_word(model) => Self::on_hub(owner, model, revision).await,
            _ => Err(invalid_config(format!(
                "`{name}` is neither a folder nor a Hugging Face repository such as `intfloat/e5-small-v2`"
            ))),
        }
    }

    pub async fn on_hub(owner: &str, model: &str, revision: Option<&str>) -> Result<Self> {
        Self::through(Hub::new(HFClient::builder(), owner, model, revision.unwrap_or("main"))?).await
    }

    async fn through(mut hub: Hub) -> Result<Self> {
        let name = hub.name.clone();
        let first = hub.fetch(FIRST_FILE).await?.ok_or_else(|| missing(&name, FIRST_FILE))?;
        let root = first.parent().unwrap_or(&first).to_owned();
        // All files come from one commit, even if the branch moves meanwhile.
        hub.revision = root.file_name().unwrap_or_default().to_string_lossy().into();
        Ok(Self { name, root, hub: Some(hub) })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The commit that the files are from, unless they are a folder.
    pub fn commit(&self) -> Option<&str> {
        self.hub.as_ref().map(|hub| hub.revision.as_str())
    }

    pub async fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        if !Path::new(file).components().all(|part| matches!(part, std::path::Component::Normal(_))) {
            return Err(invalid_config(format!("`{file}` is not a path inside `{}`", self.name)));
        }
        match &self.hub {
            Some(hub) => hub.fetch(file).await,
            None => Ok(Some(self.root.join(file)).filter(|path| path.symlink_metadata().is_ok())),
        }
    }

    pub async fn require(&self, file: &str) -> Result<PathBuf> {
        self.find(file).await?.ok_or_else(|| missing(&self.name, file))
    }

    /// Null if there is no such file.
    pub async fn json(&self, file: &str) -> Result<Value> {
        let Some(path) = self.find(file).await? else { return Ok(Value::Null) };
        serde_json::from_slice(&read_file(&path)?)
            .map_err(|error| invalid_config(format!("{} is not JSON: {error}", path.display())))
    }
}

fn missing(name: &str, file: &str) -> Fault {
    invalid_config(format!("`{name}` has no {file}; check the name, or use a model that has one"))
}

struct Hub {
    repository: HFRepository<RepoTypeModel>,
    name: String,
    revision: String,
    /// The repository's folder in the cache.
    cached: PathBuf,
}

impl Hub {
    fn new(client: HFClientBuilder, owner: &str, model: &str, revision: &str) -> Result<Self> {
        let unusable = |error: &(dyn std::error::Error + 'static)| {
            invalid_config(format!("cannot set up the Hugging Face client: {}", causes(error)))
        };
        let http = reqwest::Client::builder().read_timeout(Duration::from_secs(120));
        let http = http.build().map_err(|error| unusable(&error))?;
        let client = client.client(http).retry_max_attempts(2).build().map_err(|error| unusable(&error))?;
        Ok(Self {
            repository: client.model(owner, model),
            name: format!("{owner}/{model}"),
            revision: revision.into(),
            cached: client.cache_dir().join(format!("models--{owner}--{model}")),
        })
    }

    /// The hub is asked only about what the cache does not know, so a cached model needs no network, works from a
    /// read-only cache, and does not change under a collection.
    async fn fetch(&self, file: &str) -> Result<Option<PathBuf>> {
        if let Ok(known) = self.look_up(file, true).await {
            return Ok(known);
        }
        if std::env::var("HF_HUB_OFFLINE").is_ok_and(|on| ["1", "true", "yes", "on"].contains(&&*on.to_lowercase())) {
            let message = format!("{file} of `{}` is not cached; unset HF_HUB_OFFLINE for one start", self.name);
            return Err(invalid_config(message));
        }
        let _only_writer = self.lock().await?;
        if let Ok(known) = self.look_up(file, true).await {
            return Ok(known);
        }
        let download = tokio::time::timeout(LONGEST_DOWNLOAD, self.look_up(file, false)).await;
        let found = download.map_err(|_| self.unreachable("it took too long"))?.map_err(|error| self.fault(error))?;
        if found.is_none() && file != FIRST_FILE {
            self.remember_absent(file).map_err(|error| self.unwritable(&error))?;
        }
        Ok(found)
    }

    async fn look_up(&self, file: &str, cache_only: bool) -> Result<Option<PathBuf>, HFError> {
        let request = self.repository.download_file().filename(file).revision(&self.revision);
        match request.local_files_only(cache_only).send().await {
            Err(HFError::EntryNotFound { .. }) => Ok(None),
            other => other.map(Some),
        }
    }

    /// The client's own lock gives up after seconds, and whoever gets it second downloads the file again.
    async fn lock(&self) -> Result<File> {
        let folder = self.cached.clone();
        let lock = move || {
            std::fs::create_dir_all(&folder)?;
            let file = File::create(folder.join(".icesync.lock"))?;
            file.lock().map(|()| file)
        };
        blocking(move || Ok(lock())).await?.map_err(|error| self.unwritable(&error))
    }

    /// Leaves the cache's usual marker, which the client leaves only if the hub's 404 names a commit. Mirrors' do not.
    fn remember_absent(&self, file: &str) -> std::io::Result<()> {
        let marker = self.cached.join(".no_exist").join(&self.revision).join(file);
        std::fs::create_dir_all(marker.parent().unwrap_or(&self.cached))?;
        std::fs::write(marker, "")
    }

    fn fault(&self, error: HFError) -> Fault {
        match error {
            HFError::Io(error) => self.unwritable(&error),
            HFError::AuthRequired { .. }
            | HFError::Forbidden { .. }
            | HFError::RepoNotFound { .. }
            | HFError::RevisionNotFound { .. } => invalid_config(format!(
                "the Hugging Face hub does not serve `{}` at `{}`; check the name, or set HF_TOKEN if it is private",
                self.name, self.revision
            )),
            // Its address may hold a mirror's password or a signature.
            HFError::Request { source, .. } => self.unreachable(&causes(&source.without_url())),
            HFError::Http { context } => self.unreachable(&format!("it answered {}", context.status)),
            _ => self.unreachable("it gave no usable answer"),
        }
    }

    fn unreachable(&self, why: &str) -> Fault {
        let message = format!(
            "cannot download `{}` from the Hugging Face hub ({why}); with no way there, name a folder instead",
            self.name
        );
        Fault::outage(Reason::EmbedderUnavailable, message)
    }

    fn unwritable(&self, error: &std::io::Error) -> Fault {
        invalid_config(format!("cannot write to {}: {error}; set HF_HOME to a writable folder", self.cached.display()))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use axum::{
        Router,
        http::{Method, StatusCode, Uri},
        response::IntoResponse,
    };

    use super::*;

    const COMMIT: &str = "0123456789012345678901234567890123456789";

    #[tokio::test]
    async fn replicas_on_one_cache_download_each_file_once_and_then_need_no_hub() {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = requests.clone();
        let mirror = Router::new().fallback(async move |method: Method, uri: Uri| {
            let file = uri.path().rsplit('/').next().unwrap().to_owned();
            seen.lock().unwrap().push(format!("{method} {file}"));
            match &*file {
                "absent.json" => StatusCode::NOT_FOUND.into_response(),
                "failing.json" => StatusCode::BAD_GATEWAY.into_response(),
                _ => ([("etag", &*file), ("x-repo-commit", COMMIT)], "[1]").into_response(),
            }
        });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, mirror).into_future());
        let cache = tempfile::tempdir().unwrap();
        let start = async || {
            let client = HFClient::builder().endpoint(&endpoint).cache_dir(cache.path());
            let files = Files::through(Hub::new(client, "owner", "model", "main").unwrap()).await.unwrap();
            assert_eq!(files.commit(), Some(COMMIT));
            assert_eq!(files.json("absent.json").await.unwrap(), Value::Null);
            assert_eq!(files.json("config.json").await.unwrap()[0], 1);
            files
        };

        tokio::join!(start(), start(), start(), start());
        let files = start().await;

        assert_eq!(
            *requests.lock().unwrap(),
            ["HEAD tokenizer.json", "GET tokenizer.json", "HEAD absent.json", "HEAD config.json", "GET config.json"]
        );
        assert!(matches!(files.json("failing.json").await, Err(Fault::Outage { .. })), "unknown is not absent");
    }
}
