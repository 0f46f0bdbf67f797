//! From a path and Iceberg's property names to the settings of a store's client.

use base64::{Engine, prelude::BASE64_STANDARD};
use icesync_api::{Fault, Reason, Result};
use opendal::{Operator, services};

use crate::properties::Properties;

#[derive(Clone, Copy, Hash, PartialEq, Eq)]
enum Service {
    S3,
    Gcs,
    Azure,
}

/// All that tells one client from another, credentials included.
#[derive(Clone, Hash, PartialEq, Eq)]
pub(super) struct Settings {
    service: Service,
    values: Vec<(&'static str, String)>,
}

type Values = Vec<(&'static str, Option<String>)>;

impl Settings {
    /// The settings that reach `path`, and the object's name within them.
    pub fn of<'a>(path: &'a str, properties: &Properties) -> Result<(Self, &'a str)> {
        let (scheme, rest) = path.split_once("://").unwrap_or_default();
        let (authority, object) = rest.split_once('/').unwrap_or((rest, ""));
        let (service, values) = match scheme.to_lowercase().as_str() {
            "s3" | "s3a" | "s3n" => (Service::S3, s3(authority, properties)?),
            "gs" | "gcs" => (Service::Gcs, gcs(authority, properties)?),
            "abfs" | "abfss" | "wasb" | "wasbs" => (Service::Azure, azure(authority, properties)?),
            _ => {
                let message = format!("cannot read {path}: icesync reads local files, s3://, gs:// and abfss://");
                return Err(Fault::stalled(Reason::UnreadableTable, message));
            }
        };
        let values = values.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        Ok((Self { service, values }, object))
    }

    pub fn client(&self) -> opendal::Result<Operator> {
        let values = self.values.iter().map(|(name, value)| (name.to_string(), value.clone()));
        match self.service {
            Service::S3 => Operator::from_iter::<services::S3>(values),
            Service::Gcs => Operator::from_iter::<services::Gcs>(values),
            Service::Azure => Operator::from_iter::<services::Azdls>(values),
        }
    }
}

fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

fn s3(bucket: &str, properties: &Properties) -> Result<Values> {
    const KEY_ID: &[&str] = &["s3.access-key-id", "client.access-key-id"];
    let flag = |names: &[&str]| Ok::<_, Fault>(properties.flag(names)?.map(|flag| flag.to_string()));
    let keys = properties.source_of(KEY_ID);
    let endpoint = properties.get("s3.endpoint")?.or(variable(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]));
    let region = properties.any(&["s3.region", "client.region"])?.or(variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]));
    let virtual_host = match properties.flag(&["s3.path-style-access"])? {
        Some(path_style) => !path_style,
        None => properties.flag(&["s3.force-virtual-addressing"])?.unwrap_or(endpoint.is_none()),
    };
    let customer_key = properties.get("s3.sse.type")?.is_some_and(|kind| kind.eq_ignore_ascii_case("custom"));
    Ok(vec![
        ("bucket", Some(bucket.into())),
        ("endpoint", endpoint),
        ("region", region.or(Some("us-east-1".into()))),
        // A dot in the bucket's name would fall outside the store's wildcard certificate.
        ("enable_virtual_host_style", Some((virtual_host && !bucket.contains('.')).to_string())),
        ("access_key_id", keys.any(KEY_ID)?),
        ("secret_access_key", keys.any(&["s3.secret-access-key", "client.secret-access-key"])?),
        ("session_token", keys.any(&["s3.session-token", "client.session-token"])?),
        ("profile", properties.any(&["s3.profile-name", "client.profile-name"])?),
        ("role_arn", properties.any(&["s3.role-arn", "client.role-arn", "client.assume-role.arn"])?),
        ("role_session_name", properties.any(&["s3.role-session-name", "client.role-session-name"])?),
        ("external_id", properties.get("client.assume-role.external-id")?),
        ("skip_signature", flag(&["s3.anonymous", "s3.allow-anonymous"])?),
        ("disable_ec2_metadata", flag(&["s3.disable-ec2-metadata"])?),
        ("server_side_encryption_customer_algorithm", customer_key.then(|| "AES256".into())),
        ("server_side_encryption_customer_key", properties.get("s3.sse.key")?.filter(|_| customer_key)),
        ("server_side_encryption_customer_key_md5", properties.get("s3.sse.md5")?.filter(|_| customer_key)),
    ])
}

fn gcs(bucket: &str, properties: &Properties) -> Result<Values> {
    Ok(vec![
        ("bucket", Some(bucket.into())),
        ("endpoint", properties.get("gcs.service.host")?),
        ("token", properties.get("gcs.oauth2.token")?),
        ("credential", properties.get("gcs.credentials-json")?.map(|json| BASE64_STANDARD.encode(json))),
        ("skip_signature", properties.flag(&["gcs.no-auth"])?.map(|flag| flag.to_string())),
        ("disable_vm_metadata", properties.flag(&["gcs.disable-vm-metadata"])?.map(|flag| flag.to_string())),
    ])
}

fn azure(authority: &str, properties: &Properties) -> Result<Values> {
    let named = properties.any(&["adls.account-name", "adls.auth.shared-key.account.name"])?;
    let default_host = format!("{}.dfs.core.windows.net", named.unwrap_or_default());
    let (container, host) = authority.split_once('@').unwrap_or((authority, &default_host));
    let account = host.split('.').next().unwrap_or(host);
    let endpoint = properties.get("adls.endpoint")?.unwrap_or(format!("https://{}", host.replace(".blob.", ".dfs.")));
    let sas = [&format!("adls.sas-token.{host}"), &format!("adls.sas-token.{account}"), "adls.sas-token"];
    let or_variable = |name, fallback| Ok::<_, Fault>(properties.get(name)?.or(variable(&[fallback])));
    Ok(vec![
        ("filesystem", Some(container.into())),
        ("endpoint", Some(endpoint)),
        ("account_name", Some(account.into())),
        ("account_key", properties.any(&["adls.account-key", "adls.auth.shared-key.account.key"])?),
        ("sas_token", properties.any(&sas)?.map(|token| token.trim_start_matches('?').into())),
        ("tenant_id", or_variable("adls.tenant-id", "AZURE_TENANT_ID")?),
        ("client_id", or_variable("adls.client-id", "AZURE_CLIENT_ID")?),
        ("client_secret", or_variable("adls.client-secret", "AZURE_CLIENT_SECRET")?),
        ("authority_host", or_variable("adls.authority-host", "AZURE_AUTHORITY_HOST")?),
    ])
}
