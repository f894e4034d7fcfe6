//! Every route, from which both the router and the OpenAPI document are made.

use std::collections::BTreeMap;

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodFilter, MethodRouter, get, on};
use axum::{Json, Router};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::Value;
use tidewire_runtime::Target;
use tidewire_sdk::Settings;

use crate::listeners::Part;
use crate::shapes::*;
use crate::{Shared, connectors, console, loggers, metrics, offsets, openapi, plugins, snapshots, worker};

pub type Shape = fn(&mut SchemaGenerator) -> Schema;

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    pub summary: &'static str,
    /// Of its query, with their meanings.
    pub parameters: Vec<(&'static str, &'static str)>,
    pub body: Option<Shape>,
    pub answers: Vec<(u16, Option<Shape>)>,
    handler: MethodRouter<Shared>,
}

fn route<T: 'static>(
    method: Method,
    path: &'static str,
    summary: &'static str,
    handler: impl Handler<T, Shared>,
) -> Route {
    let handler = on(MethodFilter::try_from(method.clone()).expect("it is a standard method"), handler);
    Route { method, path, summary, parameters: Vec::new(), body: None, answers: Vec::new(), handler }
}

impl Route {
    fn asking(mut self, name: &'static str, meaning: &'static str) -> Self {
        self.parameters.push((name, meaning));
        self
    }

    fn takes<T: JsonSchema>(self) -> Self {
        Self { body: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }

    fn gives<T: JsonSchema>(mut self, code: u16) -> Self {
        self.answers.push((code, Some(SchemaGenerator::subschema_for::<T>)));
        self
    }

    fn gives_nothing(mut self, code: u16) -> Self {
        self.answers.push((code, None));
        self
    }
}

pub fn all() -> Vec<Route> {
    let [get, post, put, patch, delete] =
        [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE].map(|method| move || method.clone());
    let set_target = |path, summary, target| {
        route(put(), path, summary, move |worker, name| connectors::set_target(worker, name, target))
    };
    vec![
        route(get(), "/", "The versions, and Kafka's cluster id", worker::root).gives::<Root>(200),
        route(get(), "/health", "Whether the worker takes requests. It needs no credentials", worker::health)
            .gives::<Health>(200)
            .gives::<Health>(500)
            .gives::<Health>(503),
        route(get(), "/openapi.json", "This document", async || Json(openapi::document())).gives::<Value>(200),
        route(get(), "/metrics", "This worker's metrics, in Prometheus's text format", metrics::scrape)
            .gives_nothing(200),
        route(get(), "/workers", "The cluster's workers, and what the caller may do", worker::cluster)
            .gives::<Workers>(200),
        route(get(), "/connectors", "List the connectors", connectors::list)
            .asking("expand", "`status` or `info`. It may be given twice")
            .gives::<Listing>(200),
        route(post(), "/connectors", "Create a connector", connectors::create)
            .takes::<Creation>()
            .gives::<ConnectorInfo>(201),
        route(get(), "/connectors/{name}", "A connector's config and tasks", connectors::info)
            .gives::<ConnectorInfo>(200),
        route(delete(), "/connectors/{name}", "Delete a connector. Its offsets stay", connectors::delete)
            .gives_nothing(204),
        route(get(), "/connectors/{name}/config", "A connector's config, as it was sent", connectors::config)
            .gives::<Settings>(200),
        route(put(), "/connectors/{name}/config", "Create a connector, or replace its config", connectors::put_config)
            .takes::<Settings>()
            .gives::<ConnectorInfo>(200)
            .gives::<ConnectorInfo>(201),
        route(patch(), "/connectors/{name}/config", "Change some keys. A null removes one", connectors::patch_config)
            .takes::<BTreeMap<String, Option<String>>>()
            .gives::<ConnectorInfo>(200),
        route(get(), "/connectors/{name}/status", "What a connector and its tasks are doing", connectors::status)
            .gives::<ConnectorState>(200),
        set_target("/connectors/{name}/pause", "Pause a connector", Target::Paused).gives_nothing(202),
        set_target("/connectors/{name}/resume", "Resume a connector", Target::Started).gives_nothing(202),
        set_target("/connectors/{name}/stop", "End a connector's tasks", Target::Stopped).gives_nothing(204),
        route(post(), "/connectors/{name}/restart", "Restart a connector", connectors::restart)
            .asking("includeTasks", "`true` for its tasks too")
            .asking("onlyFailed", "`true` for only what has failed")
            .gives_nothing(204)
            .gives::<ConnectorState>(202),
        route(post(), "/connectors/{name}/snapshots", "Have a source read tables again", snapshots::request)
            .takes::<SnapshotRequest>()
            .gives::<SnapshotReceipt>(202),
        route(get(), "/connectors/{name}/history", "Its rate and lag over the last ten minutes", connectors::history)
            .gives::<Vec<Moment>>(200),
        route(get(), "/connectors/{name}/tasks", "List a connector's tasks", connectors::tasks)
            .gives::<Vec<TaskInfo>>(200),
        route(get(), "/connectors/{name}/tasks/{task}/status", "What a task is doing", connectors::task_status)
            .gives::<Activity>(200),
        route(post(), "/connectors/{name}/tasks/{task}/restart", "Restart a task", connectors::restart_task)
            .gives_nothing(204),
        route(get(), "/connectors/{name}/topics", "The topics that a connector has used", connectors::topics)
            .gives::<BTreeMap<String, Topics>>(200),
        route(put(), "/connectors/{name}/topics/reset", "Empty that list", connectors::reset_topics).gives_nothing(202),
        route(get(), "/connectors/{name}/offsets", "Where a connector would resume", offsets::read)
            .gives::<Offsets>(200),
        route(patch(), "/connectors/{name}/offsets", "Move a stopped connector's offsets", offsets::alter)
            .takes::<OffsetsChange>()
            .gives::<Message>(200),
        route(delete(), "/connectors/{name}/offsets", "Have a stopped connector start over", offsets::reset)
            .gives::<Message>(200),
        route(get(), "/connector-plugins", "List the plugins", plugins::list)
            .asking("connectorsOnly", "`false` for formats, transforms and predicates too")
            .gives::<Vec<PluginInfo>>(200),
        route(get(), "/connector-plugins/{plugin}/config", "A plugin's options", plugins::definitions)
            .gives::<Vec<KeyInfo>>(200),
        route(
            put(),
            "/connector-plugins/{plugin}/config/validate",
            "Check a config, against its servers too",
            plugins::validate,
        )
        .takes::<Settings>()
        .gives::<Validation>(200),
        route(get(), "/admin/loggers", "List the levels of the log", loggers::list)
            .gives::<BTreeMap<String, LoggerLevel>>(200),
        route(get(), "/admin/loggers/{logger}", "A logger's level", loggers::level).gives::<LoggerLevel>(200),
        route(put(), "/admin/loggers/{logger}", "Set the level of a logger and of those below it", loggers::set)
            .asking("scope", "`cluster` for all workers")
            .takes::<LevelChange>()
            .gives::<Vec<String>>(200)
            .gives_nothing(204),
    ]
}

pub fn router(part: Part, worker: &Shared) -> Router {
    let is_served = |route: &Route| part == Part::Whole || route.path.starts_with("/admin") == (part == Part::Admin);
    let add = |router: Router<Shared>, Route { path, handler, .. }| match path {
        "/" => router.route(path, handler),
        _ => router.route(path, handler.clone()).route(&format!("{path}/"), handler),
    };
    let router = all().into_iter().filter(is_served).fold(Router::new(), add);
    let api = router
        .layer(axum::middleware::map_request_with_state(worker.clone(), worker::refresh))
        .with_state(worker.clone());
    if part == Part::Admin { api } else { api.merge(console::router()) }
}

pub fn while_starting() -> Router {
    Router::new().route("/health", get(worker::health_while_starting)).fallback(worker::not_ready)
}
