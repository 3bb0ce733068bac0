//! The addresses of the host names in endpoints.
//!
//! A name is needed only to open a connection, so a pod whose connection is kept costs no lookup.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;

use crate::autoscaler::sample::{Failure, Reason};
use crate::net::{dns, open_files};

type Addresses = Result<Arc<[IpAddr]>, Failure>;
type Lookup = Shared<BoxFuture<'static, Addresses>>;

/// The lookups that are under way, or that ended within [`dns::INTERVAL`].
#[derive(Default)]
pub struct Names(Arc<Mutex<HashMap<String, Lookup>>>);

impl Names {
    /// In the order in which to try them.
    pub async fn addresses(&self, name: &str) -> Addresses {
        self.lookup(name, ask_the_system).await
    }

    /// A lookup outlives the scrape that began it, so a slow resolver is asked once at a time, and is heard in the end.
    fn lookup<F>(&self, name: &str, ask: impl FnOnce(String) -> F) -> Lookup
    where
        F: Future<Output = Addresses> + Send + 'static,
    {
        let start = |name: &String| {
            let lookup = ask(name.clone()).boxed().shared();
            let (all, name, running) = (self.0.clone(), name.clone(), lookup.clone());
            tokio::spawn(async move {
                let _ = running.await;
                tokio::time::sleep(dns::INTERVAL).await;
                all.lock().remove(&name);
            });
            lookup
        };
        self.0.lock().entry(name.to_owned()).or_insert_with_key(start).clone()
    }
}

async fn ask_the_system(name: String) -> Addresses {
    let found = tokio::net::lookup_host((name, 0)).await.map_err(|error| {
        let reason = if open_files::is_exhausted(&error) { Reason::TooManyOpenFiles } else { Reason::Dns };
        Failure::new(reason, error.to_string())
    })?;
    let mut addresses = Vec::from_iter(found.map(|address| address.ip()));
    // The other family comes second, in case the first has no route.
    if let Some(other) = addresses.iter().position(|ip| ip.is_ipv4() != addresses[0].is_ipv4()) {
        addresses[1..=other].rotate_right(1);
    }
    Ok(addresses.into())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU8, Ordering};
    use std::time::Duration;

    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_lookup_is_made_once_for_all_scrapes_and_again_when_it_is_old() {
        let (names, lookups) = (Names::default(), AtomicU8::new(0));
        let ask = |_| {
            let ip = IpAddr::from([127, 0, 0, 1 + lookups.fetch_add(1, Ordering::Relaxed)]);
            sleep(Duration::from_millis(2500)).map(move |()| Ok([ip].into()))
        };
        let mut found = Vec::new();
        for _ in 0..8 {
            let scrape = timeout(Duration::from_millis(900), names.lookup("pod", ask));
            let (addresses, ()) = tokio::join!(scrape, sleep(Duration::from_secs(1)));
            found.push(addresses.map_or(String::new(), |addresses| addresses.unwrap()[0].to_string()));
        }
        assert_eq!(found, ["", "", "127.0.0.1", "127.0.0.1", "127.0.0.1", "", "", "127.0.0.2"]);
    }
}
