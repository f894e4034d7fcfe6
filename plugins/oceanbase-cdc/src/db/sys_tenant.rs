//! Reading a tenant's catalogue with a login of the sys tenant.
//!
//! The sys tenant has virtual tables with every tenant's catalogue, but they cannot be read as of an SCN, and do not show
//! when a row was committed. So its session changes to the tenant instead, and then runs the tenant's own queries.

use tidewire_oceanbase_sql::{Login, Session};
use tidewire_sdk::{Error, Result};

use crate::config::SQL_MODE;

const SERVER_UUID: &str =
    "SELECT variable_value FROM information_schema.global_variables WHERE variable_name = 'server_uuid'";

/// Logs in to the sys tenant, and changes to the tenant of the session `own`.
pub async fn enter_tenant(login: &Login, own: &mut Session) -> Result<Session> {
    let tenant_id = tenant_id_of(own).await?;
    // This session never reconnects by itself, because it would then be in the sys tenant again.
    let mut session = login.connect(SQL_MODE).await?;
    session.run("USE oceanbase").await?;
    match session
        .run(&format!("ALTER SYSTEM CHANGE TENANT TENANT_ID = {tenant_id}"))
        .await
    {
        Err(Error::Stop(fault)) => return Err(cannot_change(&fault.cause, tenant_id)),
        outcome => outcome?,
    }
    session.run("SET NAMES utf8mb4").await?;
    if tenant_id_of(&mut session).await? != tenant_id {
        return Err(cannot_change("the session is still in another tenant", tenant_id));
    }
    // Tenants of different clusters have the same ids.
    if session.rows(SERVER_UUID).await? != own.rows(SERVER_UUID).await? {
        return Err(cannot_change(
            "it has logged in to another cluster, whose server_uuid differs",
            tenant_id,
        ));
    }
    Ok(session)
}

pub async fn tenant_id_of(session: &mut Session) -> Result<u64> {
    let id = session.rows("SELECT effective_tenant_id()").await?.concat().concat();
    id.parse().map_err(|_| {
        Error::stop(
            "the server gives no id for the tenant",
            "Report this, with the server's version",
        )
    })
}

fn cannot_change(cause: &str, tenant_id: u64) -> Error {
    Error::stop(
        format!("it cannot change to tenant {tenant_id}: {cause}"),
        "Set sys.hostname and sys.port to an observer that has a unit of the tenant, and not to a proxy. Give a login of \
         that cluster's sys tenant with the privilege ALTER SYSTEM",
    )
}
