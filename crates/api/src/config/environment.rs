//! Settings from `ICESYNC_*` variables.
//!
//! A variable that names no setting is ignored, since Kubernetes adds some for every Service called `icesync-*`.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

pub(super) fn overlay(config: &mut Map<String, Value>, schema: &Value, variables: &BTreeMap<String, String>) {
    // A file of variables that was saved with CRLF leaves a carriage return on each. Spaces may be meant, as in a prefix.
    let clean = |(name, value): (&String, &String)| (name.clone(), value.trim_end_matches(['\r', '\n']).to_owned());
    let variables = &variables.iter().map(clean).collect::<BTreeMap<_, _>>();
    let named = config.get("etcd").is_some_and(|etcd| !etcd["endpoints"].is_null());
    if let Some(endpoints) = etcd_endpoints(variables).filter(|_| !named) {
        set(config, &["etcd".into(), "endpoints".into()], &endpoints);
    }
    for (name, value) in variables.iter().filter(|(_, value)| !value.is_empty()) {
        if let Some(path) = name.strip_prefix("ICESYNC_").and_then(|name| path(&name.to_lowercase(), config, schema)) {
            set(config, &path, value);
        }
    }
}

/// The endpoints that `etcdctl` would use, so that both tools see one cluster.
fn etcd_endpoints(variables: &BTreeMap<String, String>) -> Option<String> {
    let variable = |name: &str| variables.get(name).filter(|value| !value.is_empty());
    let (host, port) = (variable("ETCD_HOST"), variable("ETCD_PORT").and_then(|port| port.trim().parse::<u16>().ok()));
    let joined = || format!("{}:{}", host.map_or("127.0.0.1", String::as_str), port.unwrap_or(2379));
    variable("ETCDCTL_ENDPOINTS").cloned().or_else(|| (host.is_some() || port.is_some()).then(joined))
}

/// The setting that a variable stands for. Its parts are joined by one underscore or two.
fn path(name: &str, config: &Map<String, Value>, schema: &Value) -> Option<Vec<String>> {
    let settings = &schema["properties"];
    if settings.get(name).is_some_and(|setting| setting["type"] != "object") {
        return Some(vec![name.into()]);
    }
    let (section, rest) = name.split_once('_')?;
    let rest = rest.trim_start_matches('_');
    let within = match section {
        // As in pyiceberg: two underscores are a dot, and one is a dash.
        "catalog" => vec![rest.replace("__", ".").replace('_', "-")],
        "embedders" => {
            let fields = settings[section]["additionalProperties"]["properties"].as_object()?.keys();
            let splits =
                fields.filter_map(|field| Some((rest.strip_suffix(field.as_str())?.strip_suffix('_')?, field)));
            let (embedder, field) = splits.max_by_key(|(_, field)| field.len())?;
            let embedder = embedder.trim_end_matches('_');
            let mut in_file = config.get(section).and_then(Value::as_object).into_iter().flat_map(Map::keys);
            let spelled = in_file.find(|name| name.to_lowercase().replace(['-', '.'], "_") == embedder);
            vec![spelled.map_or(embedder, String::as_str).into(), field.clone()]
        }
        _ => settings[section]["properties"].get(rest).map(|_| vec![rest.into()])?,
    };
    Some([vec![section.into()], within].concat())
}

fn set(fields: &mut Map<String, Value>, path: &[String], value: &str) {
    let [first, rest @ ..] = path else { return };
    let slot = fields.entry(first).or_insert(Value::Null);
    if rest.is_empty() {
        *slot = value.into();
    } else if slot.is_null() {
        *slot = Map::new().into();
    }
    if let Value::Object(inner) = slot {
        set(inner, rest, value);
    }
}
