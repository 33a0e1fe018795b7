//! Passing the table from leader to leader, down a binary tree, so that no host sends it more than twice.

use super::protocol::Notice;
use super::table::{Host, Table};
use super::watch::Event;
use crate::key::Key;
use crate::net::dial::{self, Listener};
use crate::net::interfaces;
use crate::session;
use ccl_core::{Error, Rank, Result};
use std::io;
use std::time::Duration;
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::spawn_local;
use tokio::time::timeout;

fn key_for_table(id_key: &Key) -> Key {
    id_key.derive(&[b"table"])
}

/// Starts awaiting the table from another leader, and returns the port.
pub fn listen(id_key: &Key, events: UnboundedSender<Event>) -> Result<u16> {
    let listener = Listener::everywhere(0).map_err(|error| Error::system("listen for other hosts", error))?;
    let (port, find, failures) = (listener.port, session::only(key_for_table(id_key)), events.clone());
    let serve = listener.serve(find, async move |_, mut connection| {
        if let Ok(table) = session::receive(&mut *connection).await {
            _ = events.send(Event::Heard(Notice::Table(table)));
        }
    });
    spawn_local(
        async move { _ = failures.send(Event::Failed(Error::system("admit another host", serve.await))) },
    );
    Ok(port)
}

/// Sends the table to the heirs of the host that has `first_rank`.
pub async fn pass_on(table: &Table, first_rank: Rank, id_key: &Key, patience: Duration) -> Result<()> {
    let own = interfaces::all()?;
    let pass = async |heir: Option<&Host>| {
        let Some(heir) = heir else { return Ok(()) };
        let paths = dial::paths(heir.addresses.iter().copied(), heir.table_port, &own);
        let send =
            async { session::send(&mut *dial::dial(&paths, key_for_table(id_key)).await?, table).await };
        let action = format!(
            "reach rank {} on {} from rank {first_rank}",
            heir.first_rank(),
            heir.name.escape_debug()
        );
        let outcome = timeout(patience, send).await.map_err(io::Error::from).flatten();
        outcome.map_err(|error| Error::system(&action, error))
    };
    let heirs =
        &table.hosts[table.heirs(table.hosts.iter().position(|host| host.first_rank() == first_rank))];
    tokio::try_join!(pass(heirs.first()), pass(heirs.get(1))).map(drop)
}
