//! Keeping off the topics of a Kafka Connect cluster that is running, or both would run every connector.

use std::collections::{BTreeMap, BTreeSet};

use tidewire_sdk::{Error, Json, Result};

use crate::kafka::cluster::Cluster;
use crate::kafka::reader::read_to_end;
use crate::worker_config::WorkerConfig;

pub fn ensure_none_is_live(cluster: &Cluster, config: &WorkerConfig) -> Result<()> {
    let listed = match cluster.groups() {
        Ok(listed) => listed,
        // One broker that is down is enough for this, which must not keep a worker from a cluster that is Tidewire's.
        Err(_) if java_reporters(cluster, &config.statuses.name)?.is_empty() => return Ok(()),
        Err(error) => return Err(error.at("looking for a Kafka Connect cluster on these topics")),
    };
    let is_live =
        |group: &&rdkafka::groups::GroupInfo| group.protocol_type() == "connect" && !group.members().is_empty();
    let mut reporters = None;
    for group in listed.groups().iter().filter(is_live) {
        let reporters = match &reporters {
            Some(known) => known,
            None => reporters.insert(java_reporters(cluster, &config.statuses.name)?),
        };
        // A member's metadata holds its URL.
        let mut urls = group.members().iter().filter_map(|member| member.metadata()).map(String::from_utf8_lossy);
        if group.name() == config.group || urls.any(|url| reporters.iter().any(|id| url.contains(&format!("//{id}/"))))
        {
            return Err(Error::stop(
                format!("the Kafka Connect cluster {} is running on this group.id or its topics", group.name()),
                "Stop all of its workers first, or choose another group.id and other *.storage.topic",
            ));
        }
    }
    Ok(())
}

/// The ids of the Java workers whose statuses are the latest of their keys.
fn java_reporters(cluster: &Cluster, topic: &str) -> Result<BTreeSet<String>> {
    let mut ids = BTreeMap::new();
    if cluster.metadata(Some(topic))?.topics().iter().any(|topic| !topic.partitions().is_empty()) {
        read_to_end(cluster, &[topic], |record| {
            let status: Json = record.value.and_then(|value| serde_json::from_slice(value).ok()).unwrap_or_default();
            ids.insert(
                record.key.to_vec(),
                status["worker_id"].as_str().filter(|_| status["run"].is_null()).map(str::to_owned),
            );
            Ok(())
        })?;
    }
    Ok(ids.into_values().flatten().collect())
}
