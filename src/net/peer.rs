//! The client of one request, and what the listener does to it.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::capacity::{Account, Capacity, Lease};
use super::stream::Stream;

/// Why we ended a request that its client still wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cut {
    #[error("nothing moved for the idle timeout")]
    Idle,
    #[error("the client read nothing")]
    Stalled,
    #[error("it had not ended when its proxy or pod stopped")]
    Stopped,
}

/// A connection's place among those that its listener may have.
pub(super) struct Slot {
    pub all: Arc<Semaphore>,
    pub permit: Mutex<Option<OwnedSemaphorePermit>>,
    pub capacity: Option<&'static Capacity>,
}

/// What the requests of one connection share.
pub(super) struct Connection {
    pub address: SocketAddr,
    pub opened: Instant,
    pub reconnect: CancellationToken,
    pub cut: OnceLock<Cut>,
    pub open_requests: AtomicUsize,
    pub is_h2c: AtomicBool,
    pub is_tls: AtomicBool,
    /// Set through [`TimeLimit::lift`].
    pub has_no_time_limit: AtomicBool,
    pub slot: Option<Slot>,
    /// The connection's part of [`Capacity::requests`], which its requests hold.
    lease: Mutex<Weak<Lease>>,
}

impl Connection {
    pub fn new(address: SocketAddr, reconnect: CancellationToken, slot: Option<Slot>) -> Arc<Self> {
        let (opened, cut) = (Instant::now(), OnceLock::new());
        Arc::new(Self {
            address,
            opened,
            reconnect,
            cut,
            open_requests: 0.into(),
            is_h2c: false.into(),
            is_tls: false.into(),
            has_no_time_limit: false.into(),
            slot,
            lease: Mutex::default(),
        })
    }

    /// Whether a new client must wait until a connection closes.
    pub fn is_crowded(&self) -> bool {
        self.slot.as_ref().is_some_and(|slot| slot.all.available_permits() == 0)
    }
}

/// The limit on how long a connection may wait for an answer.
#[derive(Clone)]
pub struct TimeLimit(Arc<Connection>);

impl TimeLimit {
    pub(super) fn of(peer: &Peer) -> Self {
        Self(peer.connection.clone())
    }

    /// The limit never comes back, so this is only for a listener that is about to end.
    pub fn lift(&self) {
        self.0.has_no_time_limit.store(true, Relaxed);
    }
}

/// The request counts as under way on its connection until this is dropped.
pub struct Peer {
    connection: Arc<Connection>,
    /// The request's stream, in h2c only.
    pub stream: Option<Arc<Stream>>,
}

impl Peer {
    /// To be called on the request's own task.
    pub(super) fn new(connection: Arc<Connection>) -> Self {
        // A client that is still using the connection would open a second one beside it.
        if connection.open_requests.fetch_add(1, Relaxed) == 0 && connection.is_crowded() {
            connection.reconnect.cancel();
        }
        Self { connection, stream: Stream::current() }
    }

    pub fn address(&self) -> SocketAddr {
        self.connection.address
    }

    pub fn capacity(&self) -> Option<&'static Capacity> {
        self.connection.slot.as_ref()?.capacity
    }

    /// The right to keep the connection for a request. The streams of an h2c connection share one.
    pub fn lease_connection(&self, account: &Account) -> Option<Arc<Lease>> {
        let mut shared = self.connection.lease.lock();
        let lease = shared.upgrade().or_else(|| self.capacity()?.requests.take(account, 1).map(Arc::new))?;
        *shared = Arc::downgrade(&lease);
        Some(lease)
    }

    pub fn is_tls(&self) -> bool {
        self.connection.is_tls.load(Relaxed)
    }

    pub fn connected_at(&self) -> Instant {
        self.connection.opened
    }

    /// Asks the client to reconnect, with `Connection: close` on the response or a GOAWAY. Requests under way go on.
    pub fn ask_to_reconnect(&self) {
        self.connection.reconnect.cancel();
    }

    pub fn cut(&self) -> Option<Cut> {
        self.stream.as_ref().and_then(|it| it.cut.get()).or(self.connection.cut.get()).copied()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.connection.open_requests.fetch_sub(1, Relaxed);
    }
}

/// Stands for the connection from one proxy to another in the same process. It takes no files.
pub struct InProcessClient(Arc<Connection>);

impl InProcessClient {
    pub fn new(address: SocketAddr) -> Self {
        Self(Connection::new(address, CancellationToken::new(), None))
    }

    pub fn peer(&self) -> Peer {
        self.0.open_requests.fetch_add(1, Relaxed);
        Peer { connection: self.0.clone(), stream: None }
    }

    /// The requests that are still under way have been cut, as their proxy has stopped.
    pub fn note_a_stop(&self) {
        let _ = self.0.cut.set(Cut::Stopped);
    }
}

/// If this is dropped half way, `cut` says so. The caller drops `work`, and all that it owns, only after that.
pub(super) async fn noting_a_stop(cut: &OnceLock<Cut>, work: Pin<&mut impl Future<Output = ()>>) {
    struct Unfinished<'a>(Option<&'a OnceLock<Cut>>);
    impl Drop for Unfinished<'_> {
        fn drop(&mut self) {
            self.0.map(|cut| cut.set(Cut::Stopped));
        }
    }
    let mut unfinished = Unfinished(Some(cut));
    work.await;
    unfinished.0 = None;
}
