//! What a manifest's statistics rule out. Whatever they do not say, or may say wrongly, rules out nothing.

use icesync_api::RowId;

use crate::{
    Bounds, KeySet, Kind,
    format::{literal, manifest::File},
    reading::Reading,
};

/// Whether the projection's filter rejects every row of the file.
pub(super) fn is_pruned(reading: &Reading, file: &File) -> bool {
    let bounds = |id: &i32| bounds(reading, file, *id).unwrap_or_default();
    reading
        .projection
        .prune
        .as_ref()
        .is_some_and(|wanted| !wanted(&reading.fields.iter().map(bounds).collect::<Vec<_>>()))
}

fn bounds(reading: &Reading, file: &File, field_id: i32) -> Option<Bounds> {
    let (path, metrics) = (reading.table.metadata.path_to(field_id)?, file.metrics(field_id)?);
    let ty = &path.last()?.ty;
    let bound = |bytes: &Option<Box<[u8]>>| literal::bound(bytes.as_ref()?, ty);
    let (mut lower, mut upper) = (bound(&metrics.lower), bound(&metrics.upper));
    let is_real = matches!(ty.kind()?, Kind::Float | Kind::Double);
    // A NaN that an old writer let into one bound has spoilt the other too.
    if is_real && (lower.is_none() || upper.is_none()) {
        (lower, upper) = (None, None);
    }
    // Writers differ in whether a NULL struct counts among the NULLs of its fields.
    let nulls = metrics.nulls.filter(|nulls| *nulls >= 0 && path.len() == 1);
    Some(Bounds {
        lower,
        upper,
        has_null: nulls.map(|nulls| nulls > 0),
        all_null: nulls.map(|nulls| nulls as u64 == file.rows),
        has_nan: if is_real { metrics.nans.map(|nans| nans != 0) } else { Some(false) },
    })
}

/// The values that some keys have in each key column, sorted. It spares a cold replica the files of a sorted table.
pub(super) struct KeyValues(Vec<(i32, Sorted)>);

enum Sorted {
    Ints(Vec<i64>),
    Texts(Vec<Box<[u8]>>),
}

impl KeyValues {
    pub fn new(reading: &Reading, keys: &KeySet) -> Self {
        // So many keys are likely to be in every file.
        const MAX_KEYS: usize = 100_000;
        let columns = reading.projection.columns[..reading.key().len()].iter().enumerate();
        let sorted = columns.filter(|_| keys.iter().len() <= MAX_KEYS).filter_map(|(n, column)| {
            // A NULL, an id that was shortened, or text that was not UTF-8 could be anywhere.
            let part = |id| Some(RowId::from_stored(id).parts()?.get(n)?.as_ref()?.to_string());
            let intact = |id| part(id).filter(|part| !part.contains(char::REPLACEMENT_CHARACTER));
            let parts: Vec<String> = keys.iter().map(intact).collect::<Option<_>>()?;
            Some((
                column.field_id,
                match column.kind {
                    Kind::Int => Sorted::Ints(sorted(parts.iter().filter_map(|part| part.parse().ok()))),
                    Kind::Text => Sorted::Texts(sorted(parts.into_iter().map(|part| part.into_bytes().into()))),
                    _ => return None,
                },
            ))
        });
        Self(sorted.collect())
    }

    pub fn may_be_in(&self, file: &File) -> bool {
        self.0.iter().all(|(field_id, values)| {
            let Some(metrics) = file.metrics(*field_id) else { return true };
            match values {
                Sorted::Texts(texts) => any_between(texts, metrics.lower.as_ref(), metrics.upper.as_ref()),
                Sorted::Ints(ints) => {
                    let int = |bound: &Option<Box<[u8]>>| literal::integer(bound.as_ref()?);
                    any_between(ints, int(&metrics.lower).as_ref(), int(&metrics.upper).as_ref())
                }
            }
        })
    }
}

fn sorted<T: Ord>(values: impl Iterator<Item = T>) -> Vec<T> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values
}

/// A truncated text still bounds: writers round an upper bound up.
fn any_between<T: Ord>(sorted: &[T], lower: Option<&T>, upper: Option<&T>) -> bool {
    let from = lower.map_or(0, |lower| sorted.partition_point(|value| value < lower));
    sorted.get(from).is_some_and(|value| upper.is_none_or(|upper| value <= upper))
}
