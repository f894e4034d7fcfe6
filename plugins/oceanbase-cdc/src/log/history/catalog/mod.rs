//! Tables as they were at any schema version, from the history that OceanBase's catalogue keeps of itself.
//!
//! Each history table has a row for every version of every object. An object at version V is its newest row that is not
//! later than V, unless that row marks it as deleted. No DDL text is parsed.

mod columns;
mod commits;
mod headers;
mod history;
mod operations;
mod table_version;

pub use self::commits::{DdlTransaction, commit_of, first_tablet_change, transactions_after};
pub use self::headers::{Header, TableFilter, Visibility, headers};
pub use self::history::{
    latest_schema_version, number, present_version, schema_version_at, tablet_owners, wait_for_schema_version,
};
pub use self::operations::{Operation, first_statement, is_filled_by_plain_load, operations};
pub use self::table_version::{Catalog, TableVersion, split_tablets};
