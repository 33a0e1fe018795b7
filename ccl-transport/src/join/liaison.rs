//! A leader's connection to the meeting point.

use super::point::PORT_PATIENCE;
use super::protocol::Report;
use super::watch::Event;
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
const MAKER_HINT: &str = "It must still run, an id serves once, and CCL_KVS_IFACE chooses its interface";

/// Reaches the point, and then passes reports to it and its notices back.
///
/// `has_rank_zero` says whether that rank has come to this host.
pub async fn liaise(
    id: UniqueId,
    has_rank_zero: impl Fn() -> bool,
    reports: UnboundedReceiver<Report>,
    events: UnboundedSender<Event>,
) {
    let tell = |event| _ = events.send(event);
    match reach(&id, has_rank_zero, |trouble| tell(Event::Trouble(trouble))).await {
        Ok(Some(mut connection)) => {
            let is_local = connection.peer_addr().is_ok_and(|address| address.ip().is_loopback());
            _ = dial::expect_acknowledgements(&connection);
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
async fn reach(
    id: &UniqueId,
    has_rank_zero: impl Fn() -> bool,
    explain: impl Fn(String),
) -> Result<Option<Connection>> {
    let (addresses, is_rank_zeros) = match &id.venue {
        Venue::Maker(addresses) => (addresses, false),
        Venue::RankZero(addresses) => (addresses, true),
        Venue::OneHost => return Ok(None),
        Venue::OneUser => {
            explain(format!(
                "for other hosts or users to join, all ranks need one CCL_SECRET or ~/{KEY_FILE}"
            ));
            return Ok(None);
        }
    };
    sleep(DELAY).await;
    let own = interfaces::all()?;
    let mut hosts: Vec<_> = addresses.hosts().collect();
    hosts.sort_by_key(|&host| !own.iter().any(|it| it.route.covers(host)));
    let is_here = interfaces::has_any(hosts.iter().copied())?;
    let mut paths = dial::paths(hosts.into_iter().filter(|it| !it.is_loopback()), addresses.port, &own);
    let is_elsewhere = !paths.is_empty();
    let loopback = Path { from: None, to: (Ipv4Addr::LOCALHOST, addresses.port).into() };
    let keeper = if is_rank_zeros { "rank 0" } else { "the process that made the id" };
    if let Some(first) = paths.first() {
        explain(format!("{keeper} has not answered at {}", first.to));
    }

    let (started, mut pause, mut stranger_since) = (Instant::now(), DELAY, None);
    loop {
        // Rank 0 may be here under an address that no interface has. If it isn't, the port here is another job's.
        if (is_here || is_rank_zeros && has_rank_zero()) && !paths.contains(&loopback) {
            paths.push(loopback);
        }
        let error = match dial::dial(&paths, id.key).await {
            Ok(connection) => return Ok(Some(connection)),
            Err(error) if error.raw_os_error().is_some() => {
                return Err(Error::system(&format!("call {keeper}"), error));
            }
            Err(error) => error,
        };
        stranger_since =
            (error.kind() == PermissionDenied).then(|| stranger_since.unwrap_or_else(Instant::now));
        let (hint, is_hopeless) = match stranger_since {
            Some(since) if is_rank_zeros => {
                ("Do all ranks have the same CCL_SECRET?", since.elapsed() > PORT_PATIENCE)
            }
            None if is_rank_zeros => ("Has it started?", false),
            _ => (MAKER_HINT, is_elsewhere && started.elapsed() > MAKER_PATIENCE),
        };
        let trouble = format!("cannot reach {keeper}: {error}. {hint}");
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
