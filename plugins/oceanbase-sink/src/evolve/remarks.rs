//! What the sink must remember about a column. It is kept at the end of the column's comment, so that it goes with it.

use std::sync::Arc;

use tidewire_oceanbase_sql::{Dialect, TableName, is_same_name};

use super::alter::redefining;
use super::{Evolution, Outcome};
use crate::target::{Target, Traits};

/// The source has dropped it, so its values are stale.
pub const DROPPED: &str = "[tidewire v1: dropped at the source]";
const FORMERLY: &str = "[tidewire v1: formerly ";

/// Rows from before its renaming may still come.
pub fn formerly(name: &str) -> String {
    format!("{FORMERLY}{name}]")
}

impl Traits {
    pub fn was_named(&self, name: &str) -> bool {
        let mut names = self.comment.split(FORMERLY).skip(1).filter_map(|rest| rest.rsplit_once(']'));
        names.any(|(former, _)| is_same_name(former, name))
    }
}

impl Evolution<'_> {
    /// The inner fault says why the column can take none.
    pub(super) async fn remark(
        &mut self,
        name: &TableName,
        target: &Arc<Target>,
        index: usize,
        remark: &str,
    ) -> Outcome<Arc<Target>> {
        let traits = &target.traits[index];
        if traits.comment.contains(remark) || target.dialect == Dialect::Oracle {
            return Ok(Ok(target.clone()));
        }
        let comment = format!("{} {remark}", traits.comment);
        match redefining(target, index, None, comment.trim_start()) {
            Ok(statement) => self.run(name, &statement, |_| false).await,
            Err(fault) => Ok(Err(fault)),
        }
    }
}
