//! Requests that hyper has read: HTTP/2, upgrades, and whatever else the fast path leaves.

use std::sync::Arc;

use http::{Request, Response, StatusCode, Version};
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use tokio_util::sync::CancellationToken;

use super::admission::{Admission, Admitted};
use super::body::{Body, Relayed};
use super::dispatch::{Answered, Unanswered};
use super::gate::Gate;
use super::headers::{NOT_TAKEN, RECEIPT};
use super::passage::Passage;
use super::replay::Replay;
use super::request_metrics::RequestOutcome;
use super::upstream::Connection;
use super::{OnDisconnect, headers, tunnel};
use crate::net::{Cut, Peer};

type ByHyper = Answered<(Response<Incoming>, Connection)>;

pub async fn answer(admission: Arc<dyn Admission>, request: Request<Incoming>, peer: Peer) -> Response<Body> {
    let (head, body) = request.into_parts();
    let mut head = Request::from_parts(head, ());
    let mut admitted = match admission.admit(&mut head, peer) {
        Ok(admitted) => admitted,
        Err(answer) => return answer.0.await,
    };
    let (version, gate) = (head.version(), admitted.gate.clone());
    // RFC 9110 has a server ignore an Upgrade in HTTP/1.0.
    let upgrade = headers::upgrade(head.headers()).filter(|_| version == Version::HTTP_11);
    let switch = upgrade.is_some().then(|| hyper::upgrade::on(&mut head));
    if let Err(refusal) = gate.forward(&mut head, &mut admitted.dispatch, upgrade) {
        return *refusal;
    }
    let (room, stream) = (admitted.room_to_repeat(version), admitted.dispatch.in_flight.peer.stream.clone());
    let mut replay = Replay::new(head, body, room, stream);
    let sent = match gate.on_disconnect {
        OnDisconnect::Cancel => admitted.send(&mut replay, None).await,
        OnDisconnect::Wait => Box::pin(send_detached(admitted, replay)).await,
    };
    sent.map_or_else(|refusal| *refusal, |answered| relay(&gate, answered, version, switch))
}

/// Sends the request on a task of its own, because hyper drops this future when the client goes.
async fn send_detached(admitted: Admitted, mut replay: Replay) -> Result<ByHyper, Box<Response<Body>>> {
    let (gone, tasks) = (CancellationToken::new(), admitted.gate.tasks.clone());
    let _tells_when_dropped = gone.clone().drop_guard();
    let sent = tasks.spawn(async move { admitted.send(&mut replay, Some(&gone)).await });
    let failure = |error| Unanswered::new(RequestOutcome::UpstreamError, error).into_refusal().into();
    sent.await.map_err(failure).flatten()
}

fn relay(gate: &Gate, answered: ByHyper, version: Version, switch: Option<OnUpgrade>) -> Response<Body> {
    let Answered { response: (mut response, connection), mut passage } = answered;
    passage.in_flight.peer.stream.iter().for_each(|stream| stream.moved());
    *response.version_mut() = version;
    // The header may be about a request that the app itself has made.
    headers::take(response.headers_mut(), &NOT_TAKEN);
    if let Some(receipt) =
        passage.answered(response.status(), headers::take(response.headers_mut(), &RECEIPT))
    {
        response.headers_mut().insert(RECEIPT, receipt);
    }
    let switch = switch.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS);
    let upgrade = switch.as_ref().and_then(|_| headers::upgrade(response.headers()));
    let is_websocket =
        upgrade.as_ref().is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"));
    headers::strip_hop_by_hop(response.headers_mut(), upgrade);
    let Some(ours) = switch else {
        return response.map(|body| Either::Left(Relayed { body, connection: Some(connection), passage }));
    };
    spawn_tunnel(gate, [ours, hyper::upgrade::on(&mut response)], is_websocket, passage);
    response.map(|_| Either::Right(http_body_util::Full::default()))
}

fn spawn_tunnel(gate: &Gate, [ours, theirs]: [OnUpgrade; 2], is_websocket: bool, mut passage: Passage) {
    let (closed, draining) = (gate.closed.clone(), is_websocket.then(|| gate.draining.clone()));
    gate.tasks.spawn(async move {
        passage.in_flight.cut = Some(Cut::Stopped);
        let tunnel = async {
            if let Ok((ours, theirs)) = tokio::try_join!(ours, theirs) {
                let metrics = passage.in_flight.metrics();
                let websocket = draining.as_ref().map(|draining| tunnel::WebSocket { draining, metrics });
                tunnel::relay(ours, theirs, websocket).await;
            }
        };
        if closed.run_until_cancelled(tunnel).await.is_some() {
            passage.in_flight.cut = None;
        }
        drop(passage);
    });
}
