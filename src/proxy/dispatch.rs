//! Getting a request to a pod: waiting for a seat, and moving on from a pod that does not take it.

use std::sync::Arc;
use std::time::Duration;

use http::Response;
use hyper::body::Incoming;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Role;
use super::headers::NOT_TAKEN;
use super::limiter::{Denied, Limiter, Seat, Ticket, Verdict};
use super::replay::Replay;
use super::tally::Outcome;
use super::traffic::InFlightGuard;
use super::upstream::{Connection, Failed};
use crate::net::tls;

/// With other pods to turn to, one that does not answer a second SYN is not waited for.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);

pub struct Dispatch {
    pub limiter: Arc<Limiter>,
    /// If the request has one already.
    pub seat: Option<Seat>,
    pub in_flight: InFlightGuard,
}

pub struct Answered {
    pub response: Response<Incoming>,
    pub connection: Connection,
    pub seat: Seat,
    pub in_flight: InFlightGuard,
}

pub struct Unanswered {
    pub outcome: Outcome,
    pub why: String,
    /// The app has not seen the request, so another pod may have it.
    pub is_untaken: bool,
}

impl Unanswered {
    pub fn new(outcome: Outcome, why: impl ToString) -> Self {
        Self { outcome, why: why.to_string(), is_untaken: outcome == Outcome::QueueFull }
    }

    fn upstream(error: &anyhow::Error, is_untaken: bool) -> Self {
        let why = format!("no answer from the app: {}", error.root_cause());
        Self { outcome: Outcome::UpstreamError, why, is_untaken }
    }
}

impl Dispatch {
    /// Once `client_gone` is cancelled, the request waits for no seat.
    pub async fn send(
        mut self,
        request: Replay,
        role: Role,
        timeout: Duration,
        client_gone: Option<&CancellationToken>,
    ) -> Result<Answered, Unanswered> {
        let (mut is_at_a_pod, arrived, mut ticket) = (false, Instant::now(), None);
        let connect_timeout = if role == Role::Activator { CONNECT_TIMEOUT } else { timeout };
        let mut tls_failure = None;
        let try_the_pods = async {
            loop {
                is_at_a_pod = false;
                let seat = self.acquire(&mut ticket, client_gone).await?;
                let waited = arrived.elapsed();
                is_at_a_pod = true;
                let sent = seat.upstream().send(&request, connect_timeout).await;
                // A sidecar has no other pod to turn to.
                if role == Role::Activator && !request.has_failed() {
                    let verdict = verdict_on(&sent);
                    seat.record(verdict);
                    if verdict == Verdict::Refused && request.is_repeatable() {
                        if let Err(Failed::NotTaken(error)) = &sent {
                            tls_failure = tls::Failure::within(error.as_ref()).map(Box::new);
                        }
                        continue;
                    }
                }
                return match sent {
                    Ok((response, connection)) => Ok((response, connection, seat, waited)),
                    Err(Failed::NotTaken(error)) => Err(Unanswered::upstream(&error, true)),
                    Err(Failed::Final(error)) => Err(Unanswered::upstream(&error, false)),
                };
            }
        };
        let sent = tokio::time::timeout(timeout, try_the_pods).await.unwrap_or_else(|_| {
            let what = if is_at_a_pod { "the app did not answer" } else { "no pod had room" };
            let why = match tls_failure.filter(|_| !is_at_a_pod) {
                Some(failure) => format!("no pod took it within {timeout:?}; TLS with one failed: {failure}"),
                None => format!("{what} within {timeout:?}"),
            };
            Err(Unanswered::new(Outcome::Timeout, why))
        });
        match sent {
            Ok((response, connection, seat, waited)) => {
                self.in_flight.waited(waited);
                Ok(Answered { response, connection, seat, in_flight: self.in_flight })
            }
            Err(unanswered) => {
                self.in_flight.fail(unanswered.outcome, &unanswered.why);
                Err(unanswered)
            }
        }
    }

    async fn acquire(
        &mut self,
        ticket: &mut Option<Ticket>,
        client_gone: Option<&CancellationToken>,
    ) -> Result<Seat, Unanswered> {
        if let Some(seat) = self.seat.take() {
            return Ok(seat);
        }
        let (_waiting, acquire) = (self.in_flight.waiting(), self.limiter.acquire(ticket));
        let acquired = match client_gone {
            Some(gone) => gone.run_until_cancelled(acquire).await,
            None => Some(acquire.await),
        };
        let (outcome, why) = match acquired {
            Some(Ok(seat)) => return Ok(seat),
            Some(Err(Denied::QueueFull)) => (Outcome::QueueFull, "the queue of waiting requests is full"),
            Some(Err(Denied::Closed)) => (Outcome::Removed, "the revision was removed"),
            None => (Outcome::Abandoned, "the client has gone"),
        };
        Err(Unanswered::new(outcome, why))
    }
}

fn verdict_on(sent: &Result<(Response<Incoming>, Connection), Failed>) -> Verdict {
    match sent {
        Ok((response, _)) if !response.status().is_server_error() => Verdict::Answered,
        Ok((response, _)) if response.headers().contains_key(NOT_TAKEN) => Verdict::Refused,
        Ok(_) => Verdict::ServerError,
        Err(Failed::NotTaken(_)) => Verdict::Refused,
        Err(Failed::Final(_)) => Verdict::HungUp,
    }
}
