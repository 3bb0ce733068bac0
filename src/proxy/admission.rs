//! What sets the three proxies apart: how each counts a request, and where it lets the request go.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use http::{Request, Response, Version};
use tokio_util::sync::CancellationToken;

use super::body::Body;
use super::dispatch::{Answered, Dispatch, Outgoing};
use super::gate::Gate;
use super::headers::{NOT_TAKEN, RECEIPT};
use super::in_process::{ByShortestWay, Reply};
use super::replay::MAX_KEPT;
use super::{LocalIngress, Role, overflow};
use crate::net::Peer;

pub trait Admission: Send + Sync + 'static {
    /// Counts the request and says where it may go, or else answers it.
    fn admit(&self, head: &mut Request<()>, peer: Peer) -> Result<Admitted, OwnAnswer>;
}

pub struct Admitted {
    pub(super) gate: Arc<Gate>,
    pub(super) dispatch: Dispatch,
    /// The local ingress that took the request, which must live until the answer begins.
    pub(super) ingress: Option<Arc<LocalIngress>>,
}

impl Admitted {
    pub(super) fn new(gate: Arc<Gate>, dispatch: Dispatch) -> Self {
        Self { gate, dispatch, ingress: None }
    }

    /// How many bytes of the request's body to keep, in case it has to be sent again.
    pub(super) fn room_to_repeat(&self, version: Version) -> usize {
        match self.gate.role {
            Role::Sidecar if version != Version::HTTP_2 && self.dispatch.detour.is_some() => {
                overflow::KEPT_BODY
            }
            // An app that speaks HTTP/1 cannot refuse a request that it has begun to read.
            Role::Sidecar if version != Version::HTTP_2 => 0,
            _ => MAX_KEPT,
        }
    }

    /// Gives the start of a pod's answer, or else a whole answer of our own.
    pub(super) async fn send<O: Outgoing>(
        self,
        request: &mut O,
        client_gone: Option<&CancellationToken>,
    ) -> Result<Answered<O::Response>, Box<Response<Body>>> {
        let mut request =
            ByShortestWay { request, is_from_a_local_ingress: self.ingress.is_some(), client_gone };
        let sent = self.dispatch.send(&mut request, &self.gate, client_gone).await;
        let Answered { response, mut passage } = sent.map_err(|unanswered| unanswered.into_refusal())?;
        match response {
            Reply::Received(response, at_sidecar) => {
                passage.at_sidecar = at_sidecar;
                Ok(Answered { response, passage })
            }
            Reply::OfTheSidecar(mut response) => {
                response.headers_mut().remove(NOT_TAKEN);
                let receipt = passage.answered(response.status(), response.headers_mut().remove(RECEIPT));
                response.headers_mut().extend(receipt.map(|receipt| (RECEIPT, receipt)));
                Err(response)
            }
        }
    }
}

/// The answer to a request that goes to no pod. It may have to wait for a readiness check.
pub struct OwnAnswer(pub(super) BoxFuture<'static, Response<Body>>);

impl From<Response<Body>> for OwnAnswer {
    fn from(response: Response<Body>) -> Self {
        Self(ready(response).boxed())
    }
}
