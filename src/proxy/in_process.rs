//! The way from a local ingress through a local pod's sidecar, without a socket between them.
//!
//! The sidecar admits, counts and queues the request as it does one from its listener, which separate activators go
//! on using. The bytes go straight from the client's socket to the app's.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use dashmap::DashMap;
use fnv::FnvBuildHasher;
use http::header::UPGRADE;
use http::{Request, Response, StatusCode};
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::admission::{Admission, Admitted};
use super::body::Body;
use super::dispatch::{Answered, Outgoing};
use super::gate::Gate;
use super::headers::NOT_TAKEN;
use super::passage::AtSidecar;
use super::upstream::{Failed, Upstream};
use crate::net::InProcessClient;

/// The sidecars of this process's local pods, by the address that each listens on.
static SIDECARS: LazyLock<DashMap<SocketAddr, Arc<Entry>, FnvBuildHasher>> = LazyLock::new(DashMap::default);

struct Entry {
    sidecar: Arc<dyn Admission>,
    gate: Arc<Gate>,
    client: InProcessClient,
}

/// A sidecar takes requests in process until this is dropped. Those that are still under way then count as cut.
pub struct Registration(SocketAddr);

impl Registration {
    pub fn new(address: SocketAddr, sidecar: Arc<dyn Admission>, gate: Arc<Gate>) -> Self {
        SIDECARS.insert(address, Arc::new(Entry { sidecar, gate, client: InProcessClient::new(address) }));
        Self(address)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        SIDECARS.remove(&self.0).into_iter().for_each(|(_, entry)| entry.client.note_a_stop());
    }
}

/// A request that takes the short way if its pod's sidecar is in this process.
pub struct ByShortestWay<'a, O> {
    pub request: &'a mut O,
    pub is_from_a_local_ingress: bool,
    pub client_gone: Option<&'a CancellationToken>,
}

pub enum Reply<R> {
    /// What came over a socket, perhaps by way of a sidecar in this process.
    Received(R, Option<Box<AtSidecar>>),
    /// The answer that a sidecar in this process gave in its app's place.
    OfTheSidecar(Box<Response<Body>>),
}

impl<O: Outgoing> ByShortestWay<'_, O> {
    /// A tunnel takes the socket, since it is the sidecar that follows its frames and closes it in a drain.
    fn sidecar_at(&mut self, address: SocketAddr) -> Option<(Arc<Entry>, TaskTrackerToken)> {
        if !self.is_from_a_local_ingress || self.request.head().headers().contains_key(UPGRADE) {
            return None;
        }
        let entry = SIDECARS.get(&address)?.clone();
        let under_way = entry.gate.hold_the_drain()?;
        Some((entry, under_way))
    }

    async fn through(&mut self, entry: &Entry, under_way: TaskTrackerToken) -> Reply<O::Response> {
        let Admitted { gate, mut dispatch, .. } =
            match entry.sidecar.admit(self.request.head(), entry.client.peer()) {
                Ok(admitted) => admitted,
                Err(answer) => return Reply::OfTheSidecar(answer.0.await.into()),
            };
        gate.take_marks(self.request.head(), &mut dispatch, false);
        match dispatch.send(self.request, &gate, self.client_gone).await {
            Ok(Answered { response, passage }) => {
                Reply::Received(response, Some(Box::new(AtSidecar { passage, _under_way: under_way })))
            }
            Err(unanswered) => Reply::OfTheSidecar(unanswered.into_refusal().into()),
        }
    }
}

impl<O: Outgoing> Outgoing for ByShortestWay<'_, O> {
    type Response = Reply<O::Response>;

    async fn send(
        &mut self,
        to: &Arc<Upstream>,
        connect_timeout: Duration,
    ) -> Result<Self::Response, Failed> {
        match self.sidecar_at(to.address) {
            // Boxed, so that the requests of the other proxies do not carry its size.
            Some((entry, under_way)) => Ok(Box::pin(self.through(&entry, under_way)).await),
            None => Ok(Reply::Received(self.request.send(to, connect_timeout).await?, None)),
        }
    }

    fn status(reply: &Self::Response) -> (StatusCode, bool) {
        match reply {
            Reply::Received(response, None) => O::status(response),
            // A sidecar does not pass the header on from its app.
            Reply::Received(response, Some(_)) => (O::status(response).0, false),
            Reply::OfTheSidecar(response) => (response.status(), response.headers().contains_key(NOT_TAKEN)),
        }
    }

    fn head(&mut self) -> &mut Request<()> {
        self.request.head()
    }

    fn is_repeatable(&self) -> bool {
        self.request.is_repeatable()
    }

    fn has_failed(&self) -> bool {
        self.request.has_failed()
    }
}
