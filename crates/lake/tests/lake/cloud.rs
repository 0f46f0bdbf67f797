//! A REST catalog and an object store that check credentials, over a table that pyiceberg writes to a folder.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{
    body::Bytes,
    extract::State,
    http::{HeaderMap, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use icesync_testkit::{PyTable, Row, SqlCatalog, rows};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub const TABLE: &str = "a b.c/d.t?#";
const TABLE_PATH: &str = "/v1/my%2Fprefix/namespaces/a%20b%1Fc%2Fd/tables/t%3F%23";

/// What the server accepts. A test may change it at any time.
#[derive(Default)]
pub struct Policy {
    pub token: String,
    /// The lifetime of the OAuth2 tokens that `client:secret` gets.
    pub expires_in: u64,
    pub tokens_issued: u32,
    /// The catalog wants a signature for `glue` rather than a token.
    pub signed: bool,
    /// An access key id, whose secret is the same with `-secret`. For GCS a token, and for Azure a SAS signature.
    pub key: String,
    /// More fields of the answer to loading the table.
    pub vended: Value,
}

struct Shared {
    folder: PathBuf,
    metadata: String,
    policy: Mutex<Policy>,
}

pub struct Cloud {
    pub url: String,
    pub sql: SqlCatalog,
    pub rows: Vec<Row>,
    pub head: i64,
    shared: Arc<Shared>,
}

impl Cloud {
    /// The table is also `db.remote` in `sql`. Its files have `characters` of text that does not compress in each row.
    pub async fn start(warehouse: &str, count: usize, characters: usize) -> Self {
        let sql = SqlCatalog::new().await;
        let text = |id: usize| {
            (0..characters / 64).map(|n| hex::encode(Sha256::digest(format!("{id} {n}")))).collect::<String>()
        };
        let rows = rows(
            (0..count).map(|id| json!({"id": id, "body": text(id), "note": text(count + id)})).collect::<Vec<_>>(),
        );
        let local = PyTable::create(&sql, "db.local", "id long, body string, note string").await;
        local.append(&rows).await;
        let (folder, uri) = (sql.folder().join("store"), sql.uri());
        let copy = format!(
            "import sys, pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io.pyarrow import PyArrowFileIO
class Folder(PyArrowFileIO):
    parse_location = staticmethod(lambda location, _=None: ('file', '', {folder:?} + location.removeprefix({warehouse:?})))
sys.modules['__main__'].Folder = Folder
catalog = SqlCatalog('default', uri={uri:?}, warehouse={warehouse:?}, **{{'py-io-impl': '__main__.Folder'}})
remote, rows = catalog.create_table('db.remote', table.schema()), table.scan().to_arrow()
remote.append(rows[:1500])
if len(rows) > 1500:
    # Unlike pyiceberg, Java's writers add a page index.
    layout = dict(row_group_size=1500, write_page_index=True, data_page_size=50_000, write_batch_size=16, use_dictionary=False)
    pq.write_table(rows[1500:].cast(remote.schema().as_arrow()), {folder:?} + '/paged.parquet', compression='zstd', **layout)
    remote.add_files([{warehouse:?} + '/paged.parquet'])"
        );
        local.python(&copy).await;
        let metadata = sql.metadata_location("db.remote").await.replace(warehouse, folder.to_str().unwrap());
        let metadata = std::fs::read_to_string(metadata).unwrap();
        let head = serde_json::from_str::<Value>(&metadata).unwrap()["current-snapshot-id"].as_i64().unwrap();

        let policy = Policy { token: "token".into(), key: "key".into(), expires_in: 3600, ..Policy::default() };
        let shared = Arc::new(Shared { folder, metadata, policy: Mutex::new(policy) });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(
            axum::serve(listener, axum::Router::new().fallback(serve).with_state(shared.clone())).into_future(),
        );
        Self { url, sql, rows, head, shared }
    }

    pub fn policy(&self) -> MutexGuard<'_, Policy> {
        self.shared.policy.lock().unwrap()
    }
}

async fn serve(State(shared): State<Arc<Shared>>, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    let mut policy = shared.policy.lock().unwrap();
    let header = |name: &str| headers.get(name).map_or("", |value| value.to_str().unwrap());
    // Like many servers, it echoes what it refuses.
    let refuse = |status: StatusCode| (status, format!("{uri} {headers:?} {body:?}")).into_response();
    let query: HashMap<_, _> = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect();

    if uri.path() == "/v1/oauth/tokens" {
        let form: HashMap<_, _> = url::form_urlencoded::parse(&body).collect();
        if ["grant_type", "client_id", "client_secret"].map(|name| &form[name])
            != ["client_credentials", "client", "s&cret:"]
        {
            return refuse(StatusCode::UNAUTHORIZED);
        }
        policy.tokens_issued += 1;
        policy.token = format!("issued-{}", policy.tokens_issued);
        return axum::Json(json!({"access_token": policy.token, "expires_in": policy.expires_in})).into_response();
    }

    if uri.path().starts_with("/v1/") {
        let allowed = match policy.signed {
            true => is_signed(&uri, &headers, "glue", &policy.key),
            false => header("authorization") == format!("Bearer {}", policy.token),
        };
        return match uri.path() {
            _ if !allowed => refuse(StatusCode::UNAUTHORIZED),
            "/v1/config" if query["warehouse"] == "1:a/b c" => {
                axum::Json(json!({"defaults": {}, "overrides": {"prefix": "my%2Fprefix"}})).into_response()
            }
            "/v1/my%2Fprefix/namespaces" => axum::Json(json!({"namespaces": []})).into_response(),
            TABLE_PATH if header("if-none-match") == "\"v1\"" => StatusCode::NOT_MODIFIED.into_response(),
            TABLE_PATH => {
                let mut table = policy.vended.clone();
                table["metadata"] = serde_json::from_str(&shared.metadata).unwrap();
                ([(header::ETAG, "\"v1\"")], axum::Json(table)).into_response()
            }
            _ => refuse(StatusCode::NOT_FOUND),
        };
    }

    let path = percent_decode_str(uri.path()).decode_utf8_lossy();
    let (object, allowed) =
        match path.split_once("/o/").or(path.split_once("/container/")).or(path.split_once("/bucket/")) {
            Some((start, object)) if start.contains("/storage/") => {
                (object, header("authorization") == format!("Bearer {}", policy.key))
            }
            Some((_, object)) if path.starts_with("/container/") => {
                (object, query.get("sig").is_some_and(|sig| *sig == policy.key))
            }
            Some((_, object)) => (object, is_signed(&uri, &headers, "s3", &policy.key)),
            None => return refuse(StatusCode::NOT_FOUND),
        };
    if !allowed {
        return refuse(StatusCode::FORBIDDEN);
    }
    let Ok(bytes) = std::fs::read(shared.folder.join(object)) else { return refuse(StatusCode::NOT_FOUND) };
    let Some((first, last)) = header("range").strip_prefix("bytes=").and_then(|range| range.split_once('-')) else {
        return bytes.into_response();
    };
    let (first, last) = (first.parse::<usize>().unwrap(), last.parse().unwrap_or(bytes.len() - 1));
    let range = [(header::CONTENT_RANGE, format!("bytes {first}-{last}/{}", bytes.len()))];
    (StatusCode::PARTIAL_CONTENT, range, bytes[first..=last].to_vec()).into_response()
}

/// Signature Version 4 of a GET, as AWS documents it.
fn is_signed(uri: &Uri, headers: &HeaderMap, service: &str, key: &str) -> bool {
    const PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b'/');
    let header = |name: &str| headers.get(name).map_or("", |value| value.to_str().unwrap());
    let part = |name: &str| header("authorization").split([',', ' ']).find_map(|part| part.strip_prefix(name));
    let (Some(credential), Some(names), Some(signature)) =
        (part("Credential="), part("SignedHeaders="), part("Signature="))
    else {
        return false;
    };
    // Only S3 takes the path as it is, and a body that is not signed.
    let (path, body) = match service {
        "s3" => (uri.path().to_owned(), header("x-amz-content-sha256").to_owned()),
        _ => (utf8_percent_encode(uri.path(), PATH).to_string(), hex::encode(Sha256::digest(""))),
    };
    let lines: String = names.split(';').map(|name| format!("{name}:{}\n", header(name))).collect();
    let request = format!("GET\n{path}\n{}\n{lines}\n{names}\n{body}", uri.query().unwrap_or_default());
    let scope = format!("{}/eu-north-1/{service}/aws4_request", &header("x-amz-date")[..8]);
    let text = format!("AWS4-HMAC-SHA256\n{}\n{scope}\n{}", header("x-amz-date"), hex::encode(Sha256::digest(request)));
    let expected = scope.split('/').chain([text.as_str()]).fold(format!("AWS4{key}-secret").into_bytes(), hmac);
    credential == format!("{key}/{scope}") && signature == hex::encode(expected)
}

fn hmac(mut key: Vec<u8>, message: &str) -> Vec<u8> {
    key.resize(64, 0);
    let padded = |pad: u8| Sha256::new_with_prefix(key.iter().map(|byte| byte ^ pad).collect::<Vec<_>>());
    padded(0x5c).chain_update(padded(0x36).chain_update(message).finalize()).finalize().to_vec()
}
