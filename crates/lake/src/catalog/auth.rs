//! How requests to a REST catalog prove who sends them: a token, OAuth2 client credentials, or SigV4.

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, header::AUTHORIZATION};
use icesync_api::{Fault, Reason, Result};
use reqsign_aws_v4::{
    Credential, DefaultCredentialProvider, EMPTY_STRING_SHA256, RequestSigner, StaticCredentialProvider,
};
use reqsign_core::{Context, OsEnv, ProvideCredentialChain, Signer};
use serde::Deserialize;
use tokio::{
    sync::{Mutex, OnceCell},
    time::Instant,
};

use super::rest::send;
use crate::{
    properties::{Properties, invalid},
    storage::Stores,
};

pub(super) struct Auth {
    default_token_url: String,
    stores: Arc<Stores>,
    /// The OAuth2 token, and when to replace it.
    token: Mutex<Option<(String, Instant)>>,
    chain: OnceCell<Signer<Credential>>,
}

#[derive(Deserialize)]
struct Issued {
    access_token: String,
    expires_in: Option<serde_json::Value>,
}

impl Auth {
    pub fn new(base: &str, stores: Arc<Stores>) -> Self {
        Self {
            default_token_url: format!("{base}/oauth/tokens"),
            stores,
            token: Mutex::new(None),
            chain: OnceCell::new(),
        }
    }

    pub async fn authorize(&self, mut request: reqwest::Request, properties: &Properties) -> Result<reqwest::Request> {
        let sigv4 = properties.flag(&["rest.sigv4-enabled"])?.unwrap_or(false);
        if let Some(token) = self.bearer(properties).await? {
            let unusable = |_| invalid("the catalog's token holds characters that no HTTP header can");
            let mut value = HeaderValue::try_from(format!("Bearer {token}")).map_err(unusable)?;
            value.set_sensitive(true);
            // A signature needs the usual header, so Iceberg's clients move the token aside.
            request.headers_mut().insert(if sigv4 { "original-authorization" } else { AUTHORIZATION.as_str() }, value);
        }
        if sigv4 { self.sign(request, properties).await } else { Ok(request) }
    }

    /// Whether there was an OAuth2 token, which the next request will replace.
    pub async fn forget_token(&self) -> bool {
        self.token.lock().await.take().is_some()
    }

    async fn bearer(&self, properties: &Properties) -> Result<Option<String>> {
        let Some(credential) = properties.get("credential")? else { return properties.get("token") };
        let mut held = self.token.lock().await;
        if held.as_ref().is_none_or(|(_, renew_at)| *renew_at <= Instant::now()) {
            let asked_at = Instant::now();
            let Issued { access_token, expires_in } = self.issue(&credential, properties).await?;
            // Some servers send the number as a string.
            let seconds = expires_in.and_then(|seconds| seconds.to_string().trim_matches('"').parse::<u32>().ok());
            *held = Some((access_token, asked_at + Duration::from_secs(seconds.unwrap_or(3600).into()) * 4 / 5));
        }
        Ok(held.as_ref().map(|(token, _)| token.clone()))
    }

    async fn issue(&self, credential: &str, properties: &Properties) -> Result<Issued> {
        const PLACE: &str = "the catalog's OAuth2 server";
        let (id, secret) = credential.split_once(':').map_or((None, credential), |(id, secret)| (Some(id), secret));
        let form = [
            ("grant_type", Some("client_credentials".into())),
            ("client_id", id.map(String::from)),
            ("client_secret", Some(secret.into())),
            ("scope", properties.get("scope")?.or(Some("catalog".into()))),
            ("audience", properties.get("audience")?),
            ("resource", properties.get("resource")?),
        ];
        let form: Vec<_> = form.into_iter().filter(|(_, value)| value.is_some()).collect();
        let http = self.stores.http()?;
        let mut request = match properties.get("oauth2-server-uri")? {
            Some(url) => http.post(url),
            None => {
                let headers = properties.under("header.")?;
                headers.iter().fold(http.post(&self.default_token_url), |post, (name, value)| post.header(name, value))
            }
        };
        request = request.form(&form);
        let unusable = |_| invalid("`catalog.oauth2-server-uri` or a `catalog.header` is not valid");
        let reply = send(&http, request.build().map_err(unusable)?, PLACE).await?;
        if reply.status.is_client_error() {
            let cure = "check `catalog.credential` (id:secret), `catalog.scope` and `catalog.oauth2-server-uri`";
            return Err(Fault::stalled(Reason::Unauthorized, format!("{PLACE} answered {}; {cure}", reply.status)));
        }
        reply.parse(PLACE)
    }

    async fn sign(&self, mut request: reqwest::Request, properties: &Properties) -> Result<reqwest::Request> {
        const KEY_ID: &[&str] = &["rest.access-key-id", "client.access-key-id"];
        let secret = properties.any(&["rest.secret-access-key", "client.secret-access-key"])?;
        let signer = match properties.any(KEY_ID)?.zip(secret) {
            Some((id, secret)) => {
                let mut keys = StaticCredentialProvider::new(&id, &secret);
                if let Some(token) = properties.any(&["rest.session-token", "client.session-token"])? {
                    keys = keys.with_session_token(&token);
                }
                self.signer(ProvideCredentialChain::new().push(keys), properties)?
            }
            None => {
                let chain = || ProvideCredentialChain::new().push(DefaultCredentialProvider::new());
                self.chain.get_or_try_init(|| async { self.signer(chain(), properties) }).await?.clone()
            }
        };
        let (mut parts, ()) = http::Request::new(()).into_parts();
        parts.uri = request.url().as_str().parse().map_err(|_| invalid("`catalog.uri` is no valid URL"))?;
        parts.headers = std::mem::take(request.headers_mut());
        parts.headers.insert("x-amz-content-sha256", HeaderValue::from_static(EMPTY_STRING_SHA256));
        signer.sign(&mut parts, None).await.map_err(|_| {
            let cure = "set `catalog.client.access-key-id` and its secret, or AWS's usual variables";
            Fault::failed(Reason::Unauthorized, format!("found no AWS credentials to sign catalog requests; {cure}"))
        })?;
        *request.headers_mut() = parts.headers;
        Ok(request)
    }

    fn signer(&self, keys: ProvideCredentialChain<Credential>, properties: &Properties) -> Result<Signer<Credential>> {
        let service = properties.get("rest.signing-name")?.unwrap_or("execute-api".into());
        let region = properties.any(&["rest.signing-region", "client.region"])?.or(std::env::var("AWS_REGION").ok());
        let region = region.ok_or_else(|| invalid("SigV4 needs a region; set `catalog.rest.signing-region`"))?;
        let context = Context::new()
            .with_env(OsEnv)
            .with_file_read(reqsign_file_read_tokio::TokioFileRead)
            .with_http_send(self.stores.transport()?);
        let signer = RequestSigner::new(&service, &region)
            .with_percent_encoding_mode(reqsign_aws_v4::PercentEncodingMode::Double);
        Ok(Signer::new(context, keys, signer))
    }
}
