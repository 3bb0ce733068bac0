//! The verdict on one request, from what its client saw, what the apps logged, and what was killed when.

use std::{collections::HashMap, net::Ipv4Addr, time::Duration};

/// The time for a process's peers to see its connections close, on a busy machine. Until then they may use one.
const UNNOTICED: Duration = Duration::from_millis(500);
/// The time for the failure to reach the client. A request that hangs for longer is not excused.
const MAX_FAILURE: Duration = Duration::from_secs(5);
/// The time for a Service to drop a killed process, even if the leader is lost just then.
const MAX_IN_A_SERVICE: Duration = Duration::from_secs(20);

/// The pods whose apps logged each id. No address is ever given to a second pod or activator.
pub type Arrivals = HashMap<usize, Vec<Ipv4Addr>>;

/// All times are since the start of the soak.
#[derive(Debug)]
pub struct Request {
    pub id: usize,
    pub workload: &'static str,
    /// What it was, in words.
    pub kind: String,
    pub began: Duration,
    /// Endpoints that took no connection, before any of it was sent.
    pub refusals: Vec<(Ipv4Addr, Duration)>,
    pub sent: Option<Sent>,
    /// The activators to which the pod that it was sent to had connections meanwhile, to overflow.
    pub overflows_to: Vec<Ipv4Addr>,
    pub ending: Ending,
    pub ended: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub to: Ipv4Addr,
    pub is_tls: bool,
    pub at: Duration,
}

#[derive(Debug)]
pub enum Ending {
    Whole,
    /// The client gave the request up, as it had planned.
    Abandoned,
    /// An error of the connection or the stream ended the request.
    Cut(String),
    /// A proxy's answer that the next hop failed.
    UpstreamError(String),
    /// What no kill excuses: any other status, wrong content, or no end.
    Wrong(String),
}

#[derive(Debug)]
pub struct Kill {
    pub ip: Ipv4Addr,
    /// A pod's; an activator has none.
    pub workload: Option<&'static str>,
    /// The process died between these two.
    pub began: Duration,
    pub ended: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Answered,
    Abandoned,
    AtKilledActivator,
    AtKilledPod,
    /// Neither its client nor an app knows which pod it went to, so only the timing ties it to the kill.
    OnItsWayToKilledPod,
}

/// `arrivals` are this request's.
pub fn fate(request: &Request, arrivals: &[Ipv4Addr], kills: &[Kill]) -> Result<Fate, &'static str> {
    if arrivals.len() > 1 {
        return Err("was delivered more than once");
    }
    let is_explained = |&(ip, at): &(Ipv4Addr, Duration)| {
        kills.iter().any(|kill| kill.ip == ip && (kill.began..kill.ended + MAX_IN_A_SERVICE).contains(&at))
    };
    if !request.refusals.iter().all(is_explained) {
        return Err("was refused by an endpoint that had not just been killed");
    }
    let sent = match (&request.ending, request.sent) {
        (Ending::Whole, _) if arrivals.is_empty() => return Err("was answered, but reached no app"),
        (Ending::Whole, _) => return Ok(Fate::Answered),
        (Ending::Abandoned, _) => return Ok(Fate::Abandoned),
        (Ending::Wrong(_), _) | (_, None) => return Err("got a wrong answer or none"),
        (Ending::Cut(_) | Ending::UpstreamError(_), Some(sent)) => sent,
    };
    let meanwhile = kills.iter().filter(|kill| {
        sent.at < kill.ended + UNNOTICED && (kill.began..kill.ended + MAX_FAILURE).contains(&request.ended)
    });
    let may_be_unseen = arrivals.is_empty() && matches!(request.ending, Ending::UpstreamError(_));
    let is_on_its_path = |activator| activator == sent.to || request.overflows_to.contains(&activator);
    let may_pass_an_activator = is_activator(sent.to) || !request.overflows_to.is_empty();
    let excuse = |kill: &Kill| match kill.workload {
        None => is_on_its_path(kill.ip).then_some(Fate::AtKilledActivator),
        Some(_) if kill.ip == sent.to || arrivals == [kill.ip] => Some(Fate::AtKilledPod),
        Some(workload) => (may_be_unseen && workload == request.workload && may_pass_an_activator)
            .then_some(Fate::OnItsWayToKilledPod),
    };
    meanwhile.filter_map(excuse).min().ok_or("failed, and was not in flight at a killed process")
}

pub const FIRST_POD: Ipv4Addr = Ipv4Addr::new(10, 244, 1, 1);
pub const FIRST_ACTIVATOR: Ipv4Addr = Ipv4Addr::new(10, 244, 200, 1);

pub fn is_activator(ip: Ipv4Addr) -> bool {
    ip >= FIRST_ACTIVATOR
}
