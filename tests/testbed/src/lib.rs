//! Installs, starts and stops the real servers that Tidewire is tested against, without root.

mod connect;
mod engine;
mod examples;
mod flink;
mod install;
mod kafka;
mod mysql;
mod obkv;
mod process;
mod proxy;
mod registry;
mod rest;
mod servers;
mod sql;
mod tools;
mod wait;
mod worker;

pub use connect::{debezium_source, start_connect_with_debezium};
pub use engine::engine_cpu_seconds;
pub use examples::{create_family, create_orders, example_connector, example_connectors};
pub use flink::{Flink, run_flink_sql};
pub use kafka::Kafka;
pub use mysql::start_mysql;
pub use nix::sys::signal::Signal;
pub use obkv::judge_obkv;
pub use process::{Process, free_port};
pub use proxy::{Cut, Proxy};
pub use registry::Registry;
pub use rest::Rest;
pub use servers::{DatabaseServer, Endpoints, Servers};
pub use sql::{Database, Sql};
pub use tools::{check_prerequisites, mypy, python_with_msgpack, ruff};
pub use wait::wait_for;
pub use worker::Worker;
