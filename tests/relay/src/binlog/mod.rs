//! Simulates OceanBase's proxy and Binlog Service.

pub mod convert;
pub mod ddl;
pub mod dump;
pub mod faults;
pub mod log;
pub mod mirror;
pub mod proxy;
pub mod relay;
pub mod rows;
pub mod state;
