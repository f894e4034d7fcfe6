//! The `oceanbase-directload` sink: rows go straight into a table's files, by RPC or by `LOAD DATA`.
//!
//! Each change is [sorted](sorting) into a [load](loads), or [held](held) for the SQL sink to write after that.

mod held;
mod load_data;
mod loads;
mod options;
mod rows;
mod rpc_load;
mod sink;
mod sorting;

use tidewire_obkv_client::Link;
use tidewire_oceanbase_sink::{OceanBaseSink, SQL_MODE};
use tidewire_oceanbase_sql::{Dialect, Flavor, PASSWORD, URL};
use tidewire_sdk::{Config, Error, Finding, Plugin, Result, Sink, Spec, TaskInfo, async_trait};

use crate::options::{Options, PORT};

pub struct DirectLoad;

#[async_trait]
impl Plugin<dyn Sink> for DirectLoad {
    fn spec(&self) -> Spec {
        options::spec()
    }

    async fn check(&self, config: &Config) -> Vec<Finding> {
        let tried = async {
            let options = Options::read(config)?;
            let session = options
                .sql
                .login
                .connect_to_check(SQL_MODE, URL.name())
                .await
                .map_err(|finding| options.explain(finding))?;
            if (session.flavor, session.dialect) != (Flavor::OceanBase, Dialect::MySql) {
                return Err(Finding::new(
                    URL.name(),
                    "direct load takes OceanBase in MySQL mode. Use the oceanbase sink",
                ));
            }
            OceanBaseSink.check(&options.of_sql_sink).await.pop().map_or(Ok(()), Err)?;
            let Some((address, mut account)) = options.rpc else { return Ok(()) };
            account.database = Some(options.sql.target.database)
                .filter(|name| !name.contains('{'))
                .unwrap_or("information_schema".into());
            Link::new(address, account).version().await.map(drop).map_err(|failure| {
                Finding::new(if failure.is_of_account() { PASSWORD.name() } else { PORT.name() }, Error::from(failure))
            })
        };
        tried.await.err().into_iter().collect()
    }

    fn build(&self, config: &Config, task: &TaskInfo) -> Result<Box<dyn Sink>> {
        Ok(Box::new(sink::Loader::new(Options::read(config)?, task)?))
    }
}
