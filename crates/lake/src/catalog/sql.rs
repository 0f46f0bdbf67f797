//! The `iceberg_tables` table that pyiceberg's SQL catalog and Java's JDBC catalog share. It is only ever selected from.

use std::{str::FromStr, time::Duration};

use icesync_api::{Fault, Reason, Result};
use sqlx::{PgPool, SqlitePool, pool::PoolOptions, postgres::PgConnectOptions, sqlite::SqliteConnectOptions};
use tokio::sync::OnceCell;

use super::{split, unknown_table};
use crate::properties::{Properties, invalid};

const PATIENCE: Duration = Duration::from_secs(10);

enum Database {
    Sqlite(Box<SqliteConnectOptions>),
    Postgres(Box<PgConnectOptions>),
}

enum Pool {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

pub(super) struct Sql {
    database: Database,
    /// Names the database in messages, without its password.
    place: String,
    name: String,
    properties: Properties,
    pool: OnceCell<Pool>,
}

impl Sql {
    pub fn new(uri: &str, properties: Properties) -> Result<Self> {
        let database = Database::parse(uri)?;
        let place = match &database {
            Database::Sqlite(options) => options.get_filename().display().to_string(),
            Database::Postgres(options) => format!("{}:{}", options.get_host(), options.get_port()),
        };
        let name = properties.get("name")?.unwrap_or("default".into());
        Ok(Self { database, place, name, properties, pool: OnceCell::new() })
    }

    pub async fn check(&self) -> Result<()> {
        let names = self.select("SELECT DISTINCT catalog_name FROM iceberg_tables", &[]).await?;
        if names.is_empty() || names.contains(&self.name) {
            return Ok(());
        }
        Err(invalid(format!("the database has no tables {}", self.rather_than(&names))))
    }

    pub async fn metadata_location(&self, name: &str) -> Result<String> {
        let (namespace, table) = split(name);
        // Postgres refuses to even compare text with a NUL in it.
        if name.contains('\0') {
            return Err(unknown_table(name, &[]));
        }
        let query = "SELECT metadata_location FROM iceberg_tables \
                     WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3";
        if let Some(location) = self.select(query, &[&self.name, namespace, table]).await?.pop() {
            return Ok(location);
        }
        let query = "SELECT catalog_name FROM iceberg_tables WHERE table_namespace = $1 AND table_name = $2";
        let elsewhere = self.select(query, &[namespace, table]).await?;
        if elsewhere.iter().any(|other| *other != self.name) {
            let message = format!("there is no table `{name}` {}", self.rather_than(&elsewhere));
            return Err(Fault::stalled(Reason::UnknownTable, message));
        }
        let query =
            "SELECT table_namespace || '.' || table_name FROM iceberg_tables WHERE catalog_name = $1 LIMIT 10000";
        Err(unknown_table(name, &self.select(query, &[&self.name]).await?))
    }

    fn rather_than(&self, names: &[String]) -> String {
        let names = names[..names.len().min(5)].join("` or `");
        format!("under the catalog name `{}`; set `catalog.name` to `{names}`", self.name)
    }

    /// One column of text, without its NULLs.
    async fn select(&self, query: &str, parameters: &[&str]) -> Result<Vec<String>> {
        let rows = match self.pool.get_or_init(|| async { self.database.pool() }).await {
            Pool::Sqlite(pool) => {
                let query = parameters.iter().fold(sqlx::query_scalar(query), |query, text| query.bind(*text));
                tokio::time::timeout(3 * PATIENCE, query.fetch_all(pool)).await
            }
            Pool::Postgres(pool) => {
                self.sign_in(pool)?;
                // An unnamed statement also works behind a connection pooler.
                let query = sqlx::query_scalar(query).persistent(false);
                let query = parameters.iter().fold(query, |query, text| query.bind(*text));
                tokio::time::timeout(3 * PATIENCE, query.fetch_all(pool)).await
            }
        };
        let rows: Vec<Option<String>> =
            rows.unwrap_or(Err(sqlx::Error::PoolTimedOut)).map_err(|error| self.classify(&error))?;
        Ok(rows.into_iter().flatten().collect())
    }

    /// Gives new connections the password as it is now.
    fn sign_in(&self, pool: &PgPool) -> Result<()> {
        let mut options = PgConnectOptions::clone(&pool.connect_options());
        if let Some(user) = self.properties.any(&["user", "jdbc.user"])? {
            options = options.username(&user);
        }
        if let Some(password) = self.properties.any(&["password", "jdbc.password"])? {
            options = options.password(&password);
        }
        pool.set_connect_options(options);
        Ok(())
    }

    fn classify(&self, error: &sqlx::Error) -> Fault {
        let place = &self.place;
        let Some(refusal) = error.as_database_error() else {
            let why = if matches!(error, sqlx::Error::PoolTimedOut) { "no answer".into() } else { error.to_string() };
            return Fault::outage(Reason::CatalogUnavailable, format!("cannot reach the catalog at {place}: {why}"));
        };
        let said = format!("cannot read the catalog at {place}: {}", refusal.message());
        match (&self.database, refusal.code().as_deref().unwrap_or_default()) {
            (Database::Sqlite(_), "1" | "14" | "26") | (Database::Postgres(_), "42P01" | "3D000") => {
                invalid(format!("{said}; `catalog.uri` must name a database that holds an Iceberg SQL catalog"))
            }
            (Database::Postgres(_), "28000" | "28P01" | "42501") => Fault::stalled(
                Reason::Unauthorized,
                format!("{said}; check the user and password, and grant SELECT on iceberg_tables"),
            ),
            _ => Fault::outage(Reason::CatalogUnavailable, said),
        }
    }
}

impl Database {
    /// Takes SQLAlchemy's and JDBC's spellings.
    fn parse(uri: &str) -> Result<Self> {
        let (jdbc, uri) = uri.strip_prefix("jdbc:").map_or((false, uri), |rest| (true, rest));
        let (scheme, rest) = uri.split_once(':').unwrap_or_default();
        match scheme.split('+').next() {
            Some("sqlite") => {
                // For SQLAlchemy three slashes start a relative path, and four an absolute one.
                let path = rest.strip_prefix("///").filter(|_| !jdbc).or(rest.strip_prefix("//")).unwrap_or(rest);
                let path = path.strip_prefix("file:").unwrap_or(path).split('?').next().unwrap_or_default();
                let options = SqliteConnectOptions::new().filename(path).read_only(true).busy_timeout(PATIENCE);
                Ok(Self::Sqlite(options.into()))
            }
            Some("postgres" | "postgresql") => {
                let unusable = || invalid("`catalog.uri` is no valid Postgres URI; percent-encode its password");
                let mut url = url::Url::parse(&format!("postgres:{rest}")).map_err(|_| unusable())?;
                // sqlx logs the parameters that it does not know with their values, which may be secrets.
                let parameters: Vec<_> =
                    url.query_pairs().filter_map(|(name, value)| parameter(&name, &value)).collect();
                url.query_pairs_mut().clear().extend_pairs(parameters);
                let options = PgConnectOptions::from_str(url.as_str()).map_err(|_| unusable())?;
                Ok(Self::Postgres(options.application_name("icesync").into()))
            }
            _ => Err(invalid(
                "`catalog.uri` must start with sqlite:// or postgresql:// for a SQL catalog, or with http:// or \
                 https:// for a REST catalog",
            )),
        }
    }

    fn pool(&self) -> Pool {
        fn options<Db: sqlx::Database>() -> PoolOptions<Db> {
            PoolOptions::new().max_connections(4).acquire_timeout(PATIENCE).idle_timeout(Duration::from_secs(60))
        }
        match self {
            // A short life lets go of a file that has been replaced.
            Self::Sqlite(connect) => {
                Pool::Sqlite(options().max_lifetime(Duration::from_secs(2)).connect_lazy_with(*connect.clone()))
            }
            Self::Postgres(connect) => Pool::Postgres(options().connect_lazy_with(*connect.clone())),
        }
    }
}

/// A parameter of a Postgres URI as sqlx spells it.
fn parameter(name: &str, value: &str) -> Option<(String, String)> {
    match name {
        "currentSchema" => Some(("options[search_path]".into(), value.into())),
        "ssl" if value == "true" => Some(("sslmode".into(), "verify-full".into())),
        "sslmode" | "sslrootcert" | "sslcert" | "sslkey" | "host" | "hostaddr" | "port" | "dbname" | "user"
        | "password" | "options" => Some((name.into(), value.into())),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(uri: &str) -> String {
        Sql::new(uri, Properties::new(&Default::default())).unwrap().place
    }

    #[test]
    fn uris_mean_what_they_mean_to_sqlalchemy_and_jdbc() {
        assert_eq!(place("sqlite:////data/catalog.db"), "/data/catalog.db");
        assert_eq!(place("sqlite:///relative.db"), "relative.db");
        assert_eq!(place("sqlite+pysqlite:////data/a b.db?timeout=5"), "/data/a b.db");
        assert_eq!(place("jdbc:sqlite:file:/data/catalog.db"), "/data/catalog.db");
        assert_eq!(place("postgresql+psycopg2://user:secret@db:5433/catalog"), "db:5433");
        assert_eq!(place("jdbc:postgresql://db:5432/catalog?user=a&password=b&currentSchema=lake"), "db:5432");
    }
}
