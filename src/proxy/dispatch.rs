//! Getting a request to a pod: waiting for a permit, and moving on from a pod that does not take it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use futures_util::future::poll_immediate;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use tokio_util::sync::CancellationToken;

use super::Role;
use super::body::{self, Body};
use super::gate::Gate;
use super::headers::{ACTIVATOR, LOGGED, NOT_TAKEN, PROXIED_BY, RECEIPT, TRUE, WAITED};
use super::limiter::{Denied, Limiter, Permit, Ticket, Verdict};
use super::overflow::Detour;
use super::passage::Passage;
use super::request_metrics::RequestOutcome;
use super::traffic::InFlightGuard;
use super::upstream::{Failed, Upstream};
use crate::net::tls;

/// With other pods to turn to, one that does not answer a second SYN is not waited for.
pub const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);

pub struct Dispatch {
    pub limiter: Arc<Limiter>,
    /// The request's permit, if it has one already.
    pub permit: Option<Permit>,
    pub in_flight: Box<InFlightGuard>,
    /// The activator that a full sidecar tries first. `in_flight` is no load until that has failed.
    pub detour: Option<Box<Detour>>,
}

/// A request that can be sent to one pod after another.
pub trait Outgoing: Send {
    type Response: Send;

    fn send(
        &mut self,
        to: &Arc<Upstream>,
        connect_timeout: Duration,
    ) -> impl Future<Output = Result<Self::Response, Failed>> + Send;

    /// The response's status, and whether the response has the header `burstscale-not-taken`.
    fn status(response: &Self::Response) -> (StatusCode, bool);

    /// The head as it will go on the next try.
    fn head(&mut self) -> &mut Request<()>;

    fn is_repeatable(&self) -> bool;

    /// The client broke off its upload, which is no fault of the pod.
    fn has_failed(&self) -> bool;
}

pub struct Answered<R> {
    pub response: R,
    pub passage: Passage,
}

pub struct Unanswered {
    pub outcome: RequestOutcome,
    pub why: String,
    /// The app has not seen the request, so the proxy that sent it may try another pod.
    pub is_untaken: bool,
    /// For an earlier proxy that logs the request.
    pub receipt: Option<HeaderValue>,
}

impl Unanswered {
    pub fn new(outcome: RequestOutcome, why: impl ToString) -> Self {
        let is_untaken = matches!(outcome, RequestOutcome::QueueFull | RequestOutcome::Removed);
        Self { outcome, why: why.to_string(), is_untaken, receipt: None }
    }

    pub fn status(&self) -> StatusCode {
        match self.outcome {
            RequestOutcome::Timeout => StatusCode::GATEWAY_TIMEOUT,
            RequestOutcome::UpstreamError => StatusCode::BAD_GATEWAY,
            RequestOutcome::Abandoned => StatusCode::BAD_REQUEST,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    pub fn into_refusal(self) -> Response<Body> {
        let mut refusal = body::refusal(self.status(), self.outcome.name(), &self.why);
        if self.is_untaken {
            refusal.headers_mut().insert(NOT_TAKEN, TRUE);
        }
        refusal.headers_mut().extend(self.receipt.map(|receipt| (RECEIPT, receipt)));
        refusal
    }

    pub fn broken_body() -> Self {
        Self::new(RequestOutcome::Abandoned, "the request's body broke off")
    }

    fn upstream(error: &anyhow::Error, is_untaken: bool) -> Self {
        let why = format!("no answer from the app: {}", error.root_cause());
        Self { outcome: RequestOutcome::UpstreamError, why, is_untaken, receipt: None }
    }
}

impl Dispatch {
    /// Once `client_gone` is cancelled, the request waits for no permit.
    pub async fn send<O: Outgoing>(
        mut self,
        request: &mut O,
        gate: &Gate,
        client_gone: Option<&CancellationToken>,
    ) -> Result<Answered<O::Response>, Unanswered> {
        let (role, timeout) = (gate.role, gate.timeouts.response);
        let (mut is_at_a_pod, mut is_first_try, mut ticket) = (false, self.detour.is_none(), None);
        let connect_timeout = if role == Role::Activator { CONNECT_TIMEOUT } else { timeout };
        let mut tls_failure = None;
        let sent = {
            // Pinned in place, or the timeout would copy it.
            let try_the_pods = pin!(async {
                if let Some(detour) = self.detour.take() {
                    let place = self.limiter.take_ticket(self.in_flight.began);
                    // Boxed, so that a request that finds room does not carry its size.
                    let sent = Box::pin(detour.send(request, &mut self.in_flight, client_gone)).await;
                    if let Some(sent) = sent {
                        return sent.map(|(response, permit)| (response, permit, Duration::ZERO));
                    }
                    self.in_flight.count_as_load(false);
                    // A request that has a ticket is let into a full queue.
                    ticket = (!self.limiter.is_queue_full()).then_some(place);
                }
                let no_files = || {
                    Unanswered::new(
                        RequestOutcome::QueueFull,
                        "the open-file limit leaves no room for more requests",
                    )
                };
                self.in_flight.files = self.limiter.files.admit(&self.in_flight.peer).ok_or_else(no_files)?;
                loop {
                    is_at_a_pod = false;
                    self.in_flight.set_sent(None);
                    let mut permit = self.acquire(&mut ticket, client_gone).await?;
                    let held = self.in_flight.end_waiting();
                    // A request that found room at once costs no reading of the clock.
                    let is_prompt = std::mem::take(&mut is_first_try) && held.is_none();
                    let waited = if is_prompt { Duration::ZERO } else { self.in_flight.began.elapsed() };
                    if role == Role::Activator {
                        self.mark(request.head().headers_mut(), held);
                    }
                    is_at_a_pod = true;
                    self.in_flight.set_sent(Some((permit.upstream().address, waited)));
                    let mut sent = request.send(permit.upstream(), connect_timeout).await;
                    if !client_gone.is_some_and(CancellationToken::is_cancelled) {
                        permit.ended_in_time();
                    }
                    // A sidecar has no other pod to turn to.
                    if role == Role::Activator && !request.has_failed() {
                        if sent
                            .as_ref()
                            .is_ok_and(|response| O::status(response) == (StatusCode::BAD_REQUEST, true))
                        {
                            let pod = Some(permit.upstream().address);
                            let failure = tls::Failure::plain_to_a_tls_port().noted(tls::Side::Client, pod);
                            sent = Err(Failed::NotTaken(failure.into()));
                        }
                        let verdict = verdict_on(sent.as_ref().map(O::status));
                        permit.record(verdict);
                        if verdict == Verdict::Refused && request.is_repeatable() {
                            if let Err(Failed::NotTaken(error)) = &sent {
                                tls_failure = tls::Failure::within(error.as_ref()).map(Box::new);
                            }
                            continue;
                        }
                        if verdict == Verdict::Refused && sent.is_ok() {
                            // The sidecar has left it to us to count the request.
                            self.in_flight.found_no_room();
                        }
                    }
                    return match sent {
                        Ok(response) => Ok((response, permit, waited)),
                        Err(_) if request.has_failed() => Err(Unanswered::broken_body()),
                        Err(Failed::NotTaken(error)) => Err(Unanswered::upstream(&error, true)),
                        Err(Failed::Final(error)) => Err(Unanswered::upstream(&error, false)),
                    };
                }
            });
            tokio::time::timeout(timeout, try_the_pods).await
        };
        let sent = sent.unwrap_or_else(|_| {
            let (what, cause) = if self.in_flight.is_overflowed {
                ("the pod was full, and no answer came through an activator", None)
            } else if is_at_a_pod {
                ("the app did not answer", None)
            } else {
                self.limiter.shortage()
            };
            let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
            let tls =
                tls_failure.map(|failure| format!("; TLS with a pod failed: {failure}")).unwrap_or_default();
            let why = format!("{what} within {timeout:?}{cause}{tls}");
            Err(Unanswered::new(RequestOutcome::Timeout, why))
        });
        match sent {
            Ok((response, permit, waited)) => {
                self.in_flight.waited(waited);
                let passage = Passage { at_sidecar: None, permit, in_flight: self.in_flight };
                Ok(Answered { response, passage })
            }
            Err(mut unanswered) => {
                if gate.is_behind_an_ingress() && unanswered.outcome != RequestOutcome::QueueFull {
                    // In either mode, the ingress finds another pod for a request that a dead one has not seen.
                    self.in_flight.has_a_fallback = true;
                    if unanswered.outcome == RequestOutcome::Removed {
                        unanswered = Unanswered::upstream(&anyhow!("its pod has ended"), true);
                    }
                }
                let found_no_room = match unanswered.outcome {
                    RequestOutcome::QueueFull => !self.in_flight.has_a_fallback,
                    RequestOutcome::Timeout => !is_at_a_pod,
                    outcome => outcome == RequestOutcome::NoPod,
                };
                if found_no_room {
                    self.in_flight.found_no_room();
                }
                if unanswered.is_untaken {
                    self.in_flight.hand_back();
                    unanswered.is_untaken = self.in_flight.has_a_fallback;
                }
                if !client_gone.is_some_and(CancellationToken::is_cancelled) {
                    self.in_flight.refused(unanswered.status());
                }
                self.in_flight.fail(unanswered.outcome, &unanswered.why);
                unanswered.receipt = self.in_flight.exchange_receipts(None);
                Err(unanswered)
            }
        }
    }

    /// Tells the sidecar what this router has counted. That is done for each try, as a sidecar in this process
    /// takes the marks off.
    fn mark(&self, headers: &mut HeaderMap, held: Option<Duration>) {
        if self.in_flight.is_load() {
            headers.insert(PROXIED_BY, ACTIVATOR);
        }
        if self.in_flight.journey.is_some() {
            headers.insert(LOGGED, TRUE);
        }
        if let Some(held) = held {
            headers.insert(WAITED, (held.as_micros() as u64).into());
        }
    }

    async fn acquire(
        &mut self,
        ticket: &mut Option<Ticket>,
        client_gone: Option<&CancellationToken>,
    ) -> Result<Permit, Unanswered> {
        let Self { limiter, permit, in_flight, .. } = self;
        if let Some(permit) = permit.take_if(|_| limiter.files.try_take_upstream(&mut in_flight.files)) {
            return Ok(permit);
        }
        // The files are taken apart, since `in_flight` notes the wait meanwhile.
        let (mut files, arrived) = (std::mem::take(&mut in_flight.files), in_flight.began);
        let acquired = {
            let mut acquire = pin!(async {
                let acquire = async {
                    let permit = match permit.take() {
                        Some(permit) => permit,
                        None => limiter.acquire(arrived, ticket).await?,
                    };
                    limiter.files.take_upstream(&mut files).await;
                    Ok(permit)
                };
                match client_gone {
                    Some(gone) => gone.run_until_cancelled(acquire).await,
                    None => Some(acquire.await),
                }
            });
            match poll_immediate(&mut acquire).await {
                Some(acquired) => acquired,
                None => {
                    in_flight.begin_waiting();
                    acquire.await
                }
            }
        };
        in_flight.files = files;
        let (outcome, why) = match acquired {
            Some(Ok(permit)) => return Ok(permit),
            Some(Err(Denied::QueueFull)) => {
                (RequestOutcome::QueueFull, "the queue of waiting requests is full")
            }
            Some(Err(Denied::NoPod(cause))) => {
                return Err(Unanswered::new(RequestOutcome::NoPod, format!("no pod can start: {cause}")));
            }
            Some(Err(Denied::Closed)) => (RequestOutcome::Removed, "the revision was removed"),
            None => (RequestOutcome::Abandoned, "the client has gone"),
        };
        Err(Unanswered::new(outcome, why))
    }
}

fn verdict_on(sent: Result<(StatusCode, bool), &Failed>) -> Verdict {
    match sent {
        Ok((status, _)) if !status.is_server_error() => Verdict::Answered,
        Ok((_, true)) => Verdict::Refused,
        Ok(_) => Verdict::ServerError,
        Err(Failed::NotTaken(_)) => Verdict::Refused,
        Err(Failed::Final(_)) => Verdict::HungUp,
    }
}
