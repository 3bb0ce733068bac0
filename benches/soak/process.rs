//! One of the program's processes: started, and then ended or killed.

use std::{fs, net::Ipv4Addr, path::PathBuf, process::Command, time::Duration};

use tokio::time::timeout;

use crate::{
    e2e::{self, Daemon, Scratch},
    journal::Journal,
    ledger::Kill,
    overflow::OverflowService,
    tls::Tls,
};

pub const REQUEST_PORT: u16 = 8012;
pub const STATS_PORT: u16 = 9090;
pub const TOKEN: &str = "soak";
/// As in the shipped manifests, the delay outlasts a change of leader and the Service's lag.
const PROXY_TIMEOUTS: [&str; 2] = ["--drain-delay=12s", "--timeout=60s"];
/// This limit is above the delay and the longest request together.
const GRACE_PERIOD: Duration = Duration::from_secs(55);

pub struct Launcher<'a> {
    pub program: PathBuf,
    pub journal: &'a Journal,
    pub tls: Tls,
    pub overflow: OverflowService,
}

impl<'a> Launcher<'a> {
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.env_clear();
        command
    }

    pub fn adopt(&self, name: String, running: Daemon) -> Process<'a> {
        Process { name, running, journal: self.journal }
    }

    /// Returns once it is ready. The first of `args` is `sidecar` or `activator`.
    pub async fn proxy(&self, ip: Ipv4Addr, args: &[&str]) -> Process<'a> {
        let mut command = self.command();
        // Plain connections take other code than those with TLS, so a run has both.
        command.args(args).args(PROXY_TIMEOUTS).args(self.tls.secret.flags()).arg("--allow-plain");
        command.args([format!("--listen={ip}:{REQUEST_PORT}"), format!("--stats-listen={ip}:{STATS_PORT}")]);
        let proxy = self.adopt(format!("{}-{ip}", args[0]), Daemon::start(command, Scratch::new()).await);
        proxy.until_ready().await;
        proxy
    }
}

/// Dropping it kills it, and keeps its log.
pub struct Process<'a> {
    pub name: String,
    pub running: Daemon,
    journal: &'a Journal,
}

impl Process<'_> {
    pub async fn until_ready(&self) {
        let ask = async || self.running.request("/readyz").send().await.ok()?.error_for_status().ok();
        assert!(e2e::poll(ask).await.is_some(), "{} never became ready", self.name);
    }

    pub async fn end(mut self) {
        self.running.signal("TERM");
        match timeout(GRACE_PERIOD, self.running.exit_code()).await {
            Ok(Some(0)) => self.journal.note("processes that exited when asked", &self.name),
            Ok(code) => {
                self.journal.breach(format!("{} was asked to end, and exited with {code:?}", self.name))
            }
            Err(_) => self.journal.breach(format!("{} did not end within {GRACE_PERIOD:?}", self.name)),
        }
    }

    /// Kills a proxy, and so excuses the requests that are in flight at it.
    pub fn kill(self, ip: Ipv4Addr, workload: Option<&'static str>) {
        let (journal, began) = (self.journal, self.journal.now());
        drop(self);
        journal.kills.borrow_mut().push(Kill { ip, workload, began, ended: journal.now() });
    }
}

impl Drop for Process<'_> {
    fn drop(&mut self) {
        let log = self.running.log();
        // A task's panic leaves the process running.
        if let Some(line) = log.lines().find(|line| line.contains("panicked")) {
            self.journal.breach(format!("{}: {line}", self.name));
        }
        let _ = fs::write(self.journal.directory.join(format!("{}.log", self.name)), log);
    }
}
