//! The table of all routes. Both the router and the OpenAPI document are made from it.

use std::collections::BTreeMap;

use axum::Json;
use serde_json::Value;
use tidewire_runtime::TargetState;
use tidewire_sdk::Settings;

use super::openapi;
use super::route::{Route, delete, get, patch, post, put};
use crate::api::schemas::*;
use crate::handlers::{connectors, loggers, offsets, plugins, snapshots, worker};
use crate::metrics;

pub fn all_routes() -> Vec<Route> {
    let set_target_state = |path, summary, target| {
        put(path, summary, move |worker, name| {
            connectors::set_target_state(worker, name, target)
        })
    };
    vec![
        get(
            "/",
            "Get the worker's versions and the id of its Kafka cluster",
            worker::root,
        )
        .response::<ServerInfo>(200),
        get(
            "/health",
            "Check whether the worker is ready for requests. This route needs no credentials",
            worker::health,
        )
        .response::<Health>(200)
        .response::<Health>(500)
        .response::<Health>(503),
        get("/openapi.json", "Get this OpenAPI document", async || {
            Json(openapi::document(all_routes()))
        })
        .response::<Value>(200),
        get(
            "/metrics",
            "Get this worker's metrics, in Prometheus's text format",
            metrics::scrape,
        )
        .response_without_json(200),
        get(
            "/workers",
            "List the cluster's workers, and get the caller's role",
            worker::cluster,
        )
        .response::<Workers>(200),
        get("/connectors", "List the connectors", connectors::list)
            .query_parameter(
                "expand",
                "The details to add for each connector: `status` or `info`. Give the parameter twice for both",
            )
            .response::<ConnectorList>(200),
        post("/connectors", "Create a connector", connectors::create)
            .request_body::<CreateConnectorRequest>()
            .response::<ConnectorInfo>(201),
        get(
            "/connectors/{name}",
            "Get a connector's config and tasks",
            connectors::info,
        )
        .response::<ConnectorInfo>(200),
        delete(
            "/connectors/{name}",
            "Delete a connector. Its offsets are kept",
            connectors::delete,
        )
        .response_without_json(204),
        get(
            "/connectors/{name}/config",
            "Get a connector's config, as it was submitted",
            connectors::config,
        )
        .response::<Settings>(200),
        put(
            "/connectors/{name}/config",
            "Create a connector, or replace its config",
            connectors::put_config,
        )
        .request_body::<Settings>()
        .response::<ConnectorInfo>(200)
        .response::<ConnectorInfo>(201),
        patch(
            "/connectors/{name}/config",
            "Change some keys of a connector's config. A null value removes its key",
            connectors::patch_config,
        )
        .request_body::<BTreeMap<String, Option<String>>>()
        .response::<ConnectorInfo>(200),
        get(
            "/connectors/{name}/status",
            "Get the status of a connector and its tasks",
            connectors::status,
        )
        .response::<ConnectorState>(200),
        set_target_state("/connectors/{name}/pause", "Pause a connector", TargetState::Paused)
            .response_without_json(202),
        set_target_state("/connectors/{name}/resume", "Resume a connector", TargetState::Started)
            .response_without_json(202),
        set_target_state(
            "/connectors/{name}/stop",
            "Stop a connector and shut down its tasks",
            TargetState::Stopped,
        )
        .response_without_json(204),
        post("/connectors/{name}/restart", "Restart a connector", connectors::restart)
            .query_parameter("includeTasks", "Set to `true` to restart the connector's tasks too")
            .query_parameter("onlyFailed", "Set to `true` to restart only what has failed")
            .response_without_json(204)
            .response::<ConnectorState>(202),
        post(
            "/connectors/{name}/snapshots",
            "Take a new snapshot of a source's tables",
            snapshots::request,
        )
        .request_body::<SnapshotRequest>()
        .response::<SnapshotResponse>(202),
        delete(
            "/connectors/{name}/snapshots",
            "Cancel a source's snapshots that are running or waiting",
            snapshots::cancel,
        )
        .query_parameter(
            "table",
            "Cancel only those of this `database.table`. It can be given several times",
        )
        .response::<SnapshotResponse>(202),
        get(
            "/connectors/{name}/history",
            "Get a connector's rate and lag over the last ten minutes",
            connectors::history,
        )
        .response::<Vec<HistorySample>>(200),
        get(
            "/connectors/{name}/tasks",
            "List a connector's tasks",
            connectors::tasks,
        )
        .response::<Vec<TaskInfo>>(200),
        get(
            "/connectors/{name}/tasks/{task}/status",
            "Get the status of a task",
            connectors::task_status,
        )
        .response::<StatusInfo>(200),
        post(
            "/connectors/{name}/tasks/{task}/restart",
            "Restart a task",
            connectors::restart_task,
        )
        .response_without_json(204),
        get(
            "/connectors/{name}/topics",
            "List the topics that a connector has used",
            connectors::topics,
        )
        .response::<BTreeMap<String, Topics>>(200),
        put(
            "/connectors/{name}/topics/reset",
            "Clear the list of topics that a connector has used",
            connectors::reset_topics,
        )
        .response_without_json(202),
        get(
            "/connectors/{name}/offsets",
            "Get the offsets from which a connector would resume",
            offsets::read,
        )
        .response::<Offsets>(200),
        patch(
            "/connectors/{name}/offsets",
            "Move a stopped connector's offsets",
            offsets::alter,
        )
        .request_body::<AlterOffsetsRequest>()
        .response::<MessageBody>(200),
        delete(
            "/connectors/{name}/offsets",
            "Reset a stopped connector's offsets, so that it starts from the beginning",
            offsets::reset,
        )
        .response::<MessageBody>(200),
        get("/connector-plugins", "List the plugins", plugins::list)
            .query_parameter(
                "connectorsOnly",
                "Set to `false` to list formats, transforms and predicates too",
            )
            .response::<Vec<PluginInfo>>(200),
        get(
            "/connector-plugins/{plugin}/config",
            "List a plugin's options",
            plugins::definitions,
        )
        .response::<Vec<KeyInfo>>(200),
        put(
            "/connector-plugins/{plugin}/config/validate",
            "Validate a config. This also connects to the servers that the config names",
            plugins::validate,
        )
        .request_body::<Settings>()
        .response::<Validation>(200),
        get("/admin/loggers", "List the loggers and their levels", loggers::list)
            .response::<BTreeMap<String, LoggerLevel>>(200),
        get("/admin/loggers/{logger}", "Get a logger's level", loggers::level).response::<LoggerLevel>(200),
        put(
            "/admin/loggers/{logger}",
            "Set the level of a logger and of the loggers below it",
            loggers::set,
        )
        .query_parameter("scope", "Set to `cluster` to change the level on all workers")
        .request_body::<LevelChange>()
        .response::<Vec<String>>(200)
        .response_without_json(204),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Generated clients use the names of the OpenAPI schemas, so renaming a Rust type must not change those names.
    #[test]
    fn the_openapi_document_keeps_its_schema_names() {
        let published = "Activity Checked ConnectorInfo ConnectorState Creation Expansion Failure Health KeyInfo \
                         LevelChange Listing LoggerLevel Message Moment Offset Offsets OffsetsChange PluginInfo Root \
                         SnapshotReceipt SnapshotRequest TaskId TaskInfo Topics Validation ValueInfo Workers";
        let document = openapi::document(all_routes());
        let mut names: Vec<_> = document["components"]["schemas"]
            .as_object()
            .unwrap()
            .keys()
            .cloned()
            .collect();
        names.sort();
        assert_eq!(names.join(" "), published);
    }
}
