//! REST catalogs and object stores: credentials, TLS, and what their failures mean.

use std::time::Duration;

use icesync_api::{Fault, Reason, Result};
use icesync_lake::{Catalog, Selection};
use icesync_testkit::{Certificates, Proxy, Request, scratch};
use serde_json::{Value, json};

use crate::{
    cloud::{Cloud, TABLE},
    view::{View, catalog, keys},
};

const S3: &str = "s3://bucket";

fn keys_of(id: &str) -> Value {
    json!({"client.access-key-id": id, "client.secret-access-key": format!("{id}-secret")})
}

/// No setting here lets a client look for credentials or a store anywhere but at `url`.
fn open(url: &str, settings: &[Value]) -> Catalog {
    let mut config = json!({
        "uri": url, "warehouse": "1:a/b c", "client.region": "eu-north-1", "s3.endpoint": url, "s3.disable-ec2-metadata": "true",
        "gcs.service.host": url, "gcs.disable-vm-metadata": "true", "adls.endpoint": url,
    });
    config.as_object_mut().unwrap().extend(settings.iter().flat_map(|settings| settings.as_object().unwrap().clone()));
    catalog(config)
}

async fn read_all(cloud: &Cloud, catalog: &Catalog, table: &str) -> Result<()> {
    let view = View::new(catalog.load(table).await?, &["id"]);
    assert!(view.read(cloud.head, Selection::All).await? == view.expect(&cloud.rows), "the rows differ");
    Ok(())
}

fn is_parquet(request: &Request) -> bool {
    request.path.contains(".parquet")
}

#[tokio::test]
async fn a_private_authority_a_token_file_and_extra_headers_reach_catalog_and_store() {
    let (cloud, certificates, folder) = (Cloud::start(S3, 5, 64).await, Certificates::generate(), scratch());
    let (proxy, file) = (Proxy::start_tls(&cloud.url, &certificates).await, folder.path().join("token"));
    std::fs::write(&file, "token\n").unwrap();
    let settings = json!({"token-file": file, "header.X-Team": "search"});
    let distrustful = open(&proxy.url(), std::slice::from_ref(&settings)).check().await.unwrap_err();
    assert!(distrustful.to_string().contains("certificate"), "{distrustful}");

    let catalog = open(&proxy.url(), &[settings, keys_of("key"), json!({"ssl.cabundle": certificates.ca})]);
    catalog.check().await.unwrap();
    read_all(&cloud, &catalog, TABLE).await.unwrap();
    assert_eq!(proxy.take_requests()[0].header("x-team"), Some("search"));

    cloud.policy().token = "rotated".into();
    std::fs::write(&file, "rotated").unwrap();
    read_all(&cloud, &catalog, TABLE).await.unwrap();
    let requests = proxy.take_requests();
    assert_eq!(requests.iter().map(|request| request.header("if-none-match")).collect::<Vec<_>>(), [Some("\"v1\"")]);
    assert_eq!(catalog.load("a b.other").await.unwrap_err().reason(), Reason::UnknownTable);
}

#[tokio::test]
async fn an_oauth2_token_is_kept_until_it_expires_or_is_refused() {
    let cloud = Cloud::start(S3, 5, 64).await;
    let catalog = open(&cloud.url, &[json!({"credential": "client:s&cret:"})]);
    let issued_after_load = async || {
        catalog.load(TABLE).await.unwrap();
        cloud.policy().tokens_issued
    };
    assert_eq!([issued_after_load().await, issued_after_load().await], [1, 1]);
    cloud.policy().token = "revoked".into();
    cloud.policy().expires_in = 0;
    assert_eq!([issued_after_load().await, issued_after_load().await], [2, 3]);
}

#[tokio::test]
async fn sigv4_signs_a_path_with_escapes_in_it() {
    let cloud = Cloud::start(S3, 5, 64).await;
    cloud.policy().signed = true;
    let glue = json!({"rest.sigv4-enabled": "True", "rest.signing-name": "glue"});
    read_all(&cloud, &open(&cloud.url, &[glue.clone(), keys_of("key")]), TABLE).await.unwrap();
    let wrong = open(&cloud.url, &[glue, keys_of("key"), json!({"client.secret-access-key": "other"})]);
    assert_eq!(wrong.check().await.unwrap_err().reason(), Reason::Unauthorized);
}

#[tokio::test]
async fn a_refusal_stalls_and_repeats_no_secret() {
    let cloud = Cloud::start(S3, 5, 64).await;
    let to_store = [json!({"token": "token", "client.session-token": "hunter2"}), keys_of("hunter2")];
    for settings in [&[json!({"token": "hunter2"})][..], &[json!({"credential": "client:hunter2"})], &to_store] {
        let fault = read_all(&cloud, &open(&cloud.url, settings), TABLE).await.unwrap_err();
        assert!(
            matches!(&fault, Fault::Stalled { reason: Reason::Unauthorized, message } if !message.contains("hunter2")),
            "{fault:?}"
        );
    }
}

fn vend(cloud: &Cloud, key: &str, expires_in_ms: Option<i64>) {
    let mut config = json!({"s3.access-key-id": key, "s3.secret-access-key": format!("{key}-secret")});
    if let Some(ms) = expires_in_ms {
        config["s3.session-token-expires-at-ms"] = (jiff::Timestamp::now().as_millisecond() + ms).to_string().into();
    }
    let credentials = json!([{"prefix": "s3://", "config": keys_of("too-broad")}, {"prefix": S3, "config": config}]);
    let mut policy = cloud.policy();
    (policy.key, policy.vended) =
        (key.into(), json!({"config": keys_of("overridden"), "storage-credentials": credentials}));
}

#[tokio::test]
async fn vended_credentials_are_renewed_in_the_middle_of_a_stream() {
    let cloud = Cloud::start(S3, 5, 64).await;
    let proxy = Proxy::start(&cloud.url).await;
    vend(&cloud, "first", None);
    let (catalog, held) = (open(&proxy.url(), &[json!({"token": "token"})]), proxy.on(is_parquet).hold());
    let revoke = async {
        icesync_testkit::eventually("the manifests to be read", || async { held.hits() > 0 }).await;
        vend(&cloud, "second", None);
        held.lift();
    };
    tokio::join!(read_all(&cloud, &catalog, TABLE), revoke).0.unwrap();
    assert!(proxy.requests().iter().any(|request| request.header("authorization").unwrap().contains("=second/")));
}

#[tokio::test]
async fn vended_credentials_are_not_used_past_their_expiry() {
    let cloud = Cloud::start(S3, 5, 64).await;
    let proxy = Proxy::start(&cloud.url).await;
    let catalog = open(&proxy.url(), &[json!({"token": "token"})]);
    catalog.check().await.unwrap();
    vend(&cloud, "first", Some(300));
    let view = View::new(catalog.load(TABLE).await.unwrap(), &["id"]);
    vend(&cloud, "second", Some(3_600_000));
    tokio::time::sleep(Duration::from_millis(300)).await;
    view.assert_holds(cloud.head, &cloud.rows, "the table").await;
    assert!(proxy.requests().iter().all(|request| !request.header("authorization").unwrap().contains("=first/")));
}

#[tokio::test]
async fn gcs_and_azure_are_read_with_what_the_catalog_vends() {
    for (warehouse, config) in [
        ("gs://bucket", json!({"gcs.oauth2.token": "key"})),
        ("abfss://container@account.dfs.example", json!({"adls.sas-token.account.dfs.example": "sv=1&sig=key"})),
    ] {
        let cloud = Cloud::start(warehouse, 200, 1024).await;
        cloud.policy().vended = json!({"config": config});
        read_all(&cloud, &open(&cloud.url, &[json!({"token": "token"})]), TABLE).await.unwrap();
    }
}

#[tokio::test]
async fn a_large_file_takes_few_requests_and_no_byte_is_fetched_over_and_over() {
    let cloud = Cloud::start(S3, 4000, 2048).await;
    let proxy = Proxy::start(&cloud.url).await;
    let catalog = open(&proxy.url(), &[json!({"uri": cloud.sql.uri()}), keys_of("key")]);
    read_all(&cloud, &catalog, "db.remote").await.unwrap();
    // Hexadecimal text compresses to a little over half: about 8 MiB in blocks of one, and three row groups of keys.
    let (requests, bytes) =
        (proxy.take_requests().iter().filter(|request| is_parquet(request)).count(), catalog.bytes_read());
    assert!(requests <= 16 && bytes < 9_500_000, "{requests} requests for {bytes} bytes");

    let view = View::new(catalog.load("db.remote").await.unwrap(), &["id"]);
    assert!(view.read(cloud.head, keys([3999])).await.unwrap() == view.expect(&cloud.rows[3999..]));
    assert!(catalog.bytes_read() - bytes < 300_000, "one row cost more than its pages");
}

#[tokio::test]
async fn a_failing_store_is_tried_again_and_never_gives_fewer_rows() {
    let cloud = Cloud::start(S3, 400, 1024).await;
    let proxy = Proxy::start(&cloud.url).await;
    let read = async || {
        let catalog = open(&proxy.url(), &[json!({"uri": cloud.sql.uri()}), keys_of("key")]);
        let result = read_all(&cloud, &catalog, "db.remote").await;
        proxy.heal();
        result
    };
    proxy.on(is_parquet).skip(1).times(2).cut_reply();
    proxy.on(|request| request.path.ends_with(".avro")).times(1).fail(500);
    read().await.unwrap();

    proxy.on(is_parquet).skip(1).cut_reply();
    assert!(matches!(read().await, Err(Fault::Failed { reason: Reason::StorageUnavailable, .. })));
    proxy.on(is_parquet).skip(1).rewrite_bytes(|body| body.slice(1..));
    assert!(matches!(read().await, Err(Fault::Failed { reason: Reason::StorageUnavailable, .. })));
    proxy.on(is_parquet).fail(404);
    assert!(read().await.unwrap_err().to_string().contains("does not exist"));
    proxy.on(is_parquet).hang_up();
    assert!(matches!(read().await, Err(Fault::Outage { reason: Reason::StorageUnavailable, .. })));
    proxy.on(is_parquet).fail(503);
    assert!(matches!(read().await, Err(Fault::Outage { reason: Reason::StorageUnavailable, .. })));
}

#[tokio::test]
async fn a_catalog_that_is_down_silent_or_busy_is_waited_for() {
    let cloud = Cloud::start(S3, 5, 64).await;
    let proxy = Proxy::start(&cloud.url).await;
    let catalog = open(&proxy.url(), &[json!({"token": "token"})]);
    proxy.always().times(1).hang_up();
    assert!(matches!(catalog.load(TABLE).await, Err(Fault::Outage { reason: Reason::CatalogUnavailable, .. })));
    proxy.always().times(1).throttle(7);
    assert!(matches!(catalog.load(TABLE).await, Err(Fault::Throttled { after, .. }) if after.as_secs() == 7));
    catalog.load(TABLE).await.unwrap();
    proxy.always().hold();
    let impatient = open(&proxy.url(), &[json!({"token": "token", "request-timeout": "0.2"})]);
    assert!(matches!(impatient.load(TABLE).await, Err(Fault::Outage { .. })));
}
