//! A leader's connection to the meeting point.

use super::leader::Event;
use super::protocol::Report;
use crate::id::{KEY_FILE, UniqueId, Venue};
use crate::net::dial::{self, Connection, Path};
use crate::net::interfaces;
use crate::session;
use ccl_core::{Error, ErrorKind, Result};
use std::io::ErrorKind::PermissionDenied;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::sleep;

/// Ranks that share a host and start together have joined by then, and never need the point.
const DELAY: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// How long the point may be out of reach although it opened before the id was made.
const MAKER_PATIENCE: Duration = Duration::from_secs(20);
/// How long another job may hold rank 0's port. It may be this job's previous communicator.
pub const PORT_PATIENCE: Duration = Duration::from_secs(5);

/// Reaches the point, and then passes reports to it and its notices back.
pub async fn liaise(id: UniqueId, reports: UnboundedReceiver<Report>, events: UnboundedSender<Event>) {
    let tell = |event| _ = events.send(event);
    match reach(&id, |trouble| tell(Event::Trouble(trouble))).await {
        Ok(Some(mut connection)) => {
            let is_local = connection.peer_addr().is_ok_and(|address| address.ip().is_loopback());
            tell(Event::Linked);
            let hear = |notice| tell(Event::Heard(notice));
            if let Err(cause) = session::converse::<_, Report>(&mut *connection, reports, hear).await {
                tell(Event::Unlinked { is_local, cause });
            }
        }
        Ok(None) => {}
        Err(error) => tell(Event::Failed(error)),
    }
}

/// `None` if the id has no point. Until it is reached, `explain` is told what keeps other hosts away.
async fn reach(id: &UniqueId, explain: impl Fn(String)) -> Result<Option<Connection>> {
    let (addresses, is_rank_zeros) = match &id.venue {
        Venue::Maker(addresses) => (addresses, false),
        Venue::RankZero(addresses) => (addresses, true),
        Venue::OneHost => return Ok(None),
        Venue::OneUser => {
            explain(format!("ranks on other hosts need CCL_SECRET or ~/{KEY_FILE}"));
            return Ok(None);
        }
    };
    sleep(DELAY).await;
    let own = interfaces::all()?;
    let mut hosts: Vec<_> = addresses.hosts().collect();
    hosts.sort_by_key(|&host| !own.iter().any(|it| it.route.covers(host)));
    let mut paths = dial::paths(hosts.iter().copied(), addresses.port, &own);
    let is_elsewhere = !paths.is_empty();
    if is_rank_zeros || interfaces::has_any(hosts.into_iter())? {
        paths.push(Path { from: None, to: (Ipv4Addr::LOCALHOST, addresses.port).into() });
    }

    let (started, mut pause, mut stranger_since) = (Instant::now(), DELAY, None);
    loop {
        let error = match dial::dial(&paths, id.key).await {
            Ok(connection) => return Ok(Some(connection)),
            Err(error) => error,
        };
        stranger_since =
            (error.kind() == PermissionDenied).then(|| stranger_since.unwrap_or_else(Instant::now));
        let (trouble, is_hopeless) = if is_rank_zeros {
            let hint = if stranger_since.is_some() { ", or has another CCL_SECRET" } else { "" };
            let is_hopeless = stranger_since.is_some_and(|since| since.elapsed() > PORT_PATIENCE);
            (format!("cannot reach rank 0: {error}{hint}"), is_hopeless)
        } else {
            let is_hopeless = is_elsewhere && started.elapsed() > MAKER_PATIENCE;
            (format!("cannot reach the process that made the id: {error}"), is_hopeless)
        };
        if is_hopeless {
            return Err(Error::new(ErrorKind::System, trouble));
        }
        if is_rank_zeros || is_elsewhere {
            explain(trouble);
        }
        sleep(pause).await;
        pause = (2 * pause).min(LONGEST_PAUSE);
    }
}
