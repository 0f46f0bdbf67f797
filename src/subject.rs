//! A collection, opened for a comparison with its table.

use std::sync::Arc;

use anyhow::Result;
use icesync_api::{CollectionName, SnapshotId, SnapshotRef, Spec, State};
use icesync_chroma::Include;
use icesync_controller::{resolve, target};
use icesync_engine::{Engine, Site, Source, Survey};
use icesync_lake::{Lineage, Table};
use icesync_store::View;

use crate::context::{spec_of, state_of};

pub struct Subject {
    pub spec: Arc<Spec>,
    pub state: Arc<State>,
    pub table: Table,
    pub lineage: Lineage,
    pub site: Site,
    pub source: Arc<Source>,
}

impl Subject {
    /// The live collection, under its stored spec.
    pub async fn open(engine: &Engine, view: &View, collection: &CollectionName) -> Result<Self> {
        let (spec, state) = (spec_of(view, collection)?, state_of(view, collection)?);
        let table = engine.table(&spec.table).await?;
        let site = Site::inspect(&engine.chroma, collection.as_str(), state.live.clone(), &spec, &table).await?;
        Self::at(engine, spec, state, table, site).await
    }

    pub async fn at(engine: &Engine, spec: Arc<Spec>, state: Arc<State>, table: Table, site: Site) -> Result<Self> {
        let source = engine.source(&spec, &table, &state.field_ids_in(&table.uuid()), &site).await?.into();
        Ok(Self { lineage: table.lineage(&spec.branch)?, spec, state, table, site, source })
    }

    /// The snapshot that a repair would make it equal.
    pub fn held(&self) -> Option<SnapshotId> {
        target(&self.lineage, self.site.held())
    }

    /// The snapshot that a job for `asked` would publish, were the collection not past it.
    pub fn resolve(&self, asked: &str) -> Result<Option<SnapshotId>> {
        let asked = SnapshotRef::from(asked.trim());
        Ok(target(&self.lineage, resolve(&self.table, &self.spec.branch, &self.lineage, &asked, &[])?))
    }

    pub async fn survey(&self, snapshot: Option<SnapshotId>, include: Include) -> Result<Survey> {
        Ok(Survey::new(&self.table, snapshot, &self.site, &self.source, include).await?)
    }
}
