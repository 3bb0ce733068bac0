//! A new daemon takes over from an old one, under load.

use std::fs;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::net::UnixDatagram;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{app, until};
use crate::support::{
    BINARY, DEADLINE, Daemon, LocalIngress, Outcome, Scratch, burstscale, config, json_lines, with,
};

/// A loopback address that no other test has, and the files that its daemons share.
struct Machine {
    ip: IpAddr,
    files: Scratch,
}

const API: u16 = 19_642;
const FEED: u16 = 19_643;
const INGRESS: u16 = 19_644;

impl Machine {
    fn new() -> Self {
        let ip = [127, fastrand::u8(64..128), fastrand::u8(..), fastrand::u8(1..255)].into();
        Self { ip, files: Scratch::new() }
    }

    fn at(&self, port: u16) -> SocketAddr {
        (self.ip, port).into()
    }

    fn ingress(&self) -> LocalIngress {
        LocalIngress::at(self.at(INGRESS))
    }

    /// Each pod locks the GPU of its index for as long as it lives, so no more pods are alive than GPUs are used.
    fn app(&self, startup: &str, extra: Value) -> Value {
        let command = format!(
            "exec 9> gpu-$GPU; flock -n 9 || echo shared >> starts; echo $POD_INDEX >> starts
             exec '{BINARY}' example-app --startup {startup}"
        );
        let keys = json!({
            "command": command, "env": {"GPU": "$(POD_INDEX)"}, "listen": self.at(INGRESS),
            "working-directory": self.files.path(""),
        });
        app(with(keys, extra))
    }

    /// The index of each pod that has started.
    fn starts(&self) -> Vec<u32> {
        let starts = fs::read_to_string(self.files.path("starts")).unwrap_or_default();
        starts.lines().map(|line| line.parse().expect("two pods had one GPU")).collect()
    }

    fn config(&self, revisions: impl IntoIterator<Item = Value>) -> Value {
        let keys = json!({
            "listen": self.at(API), "activators": {"listen": self.at(FEED)}, "budgets": [{"name": "gpu", "size": 1}],
            "record": {"path": self.files.path("recording")}, "access-log": self.files.path("access.log"),
        });
        with(config(revisions), keys)
    }

    fn command(&self, config: &Value, flags: &[&str]) -> Command {
        let path = self.files.write(format!("{}.yaml", fastrand::u64(..)), config);
        let mut command = burstscale(&["run", "--config", path.to_str().unwrap()]);
        command.args(flags);
        command
    }

    async fn run(&self, config: &Value, flags: &[&str]) -> Daemon {
        Daemon::start(self.command(config, flags), Scratch::new()).await
    }

    /// Sends each request to these ports on a connection of its own, until the result is awaited.
    fn knock(&self, ports: &[u16]) -> impl Future<Output = ()> + use<> {
        let stop = CancellationToken::new();
        let knock = |&port: &u16| {
            let (address, stop) = (self.at(port), stop.clone());
            async move {
                while !stop.is_cancelled() {
                    let exchange = LocalIngress::at(address).work(0).await;
                    // The feed takes only WebSockets.
                    assert_eq!(exchange.status, Some(if port == FEED { 400 } else { 200 }), "{exchange:?}");
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
            }
        };
        let tasks: JoinSet<_> = ports.iter().map(knock).collect();
        async move {
            stop.cancel();
            tasks.join_all().await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_upgrades_in_a_row_lose_nothing_keep_the_scale_and_stay_within_max_scale() {
    let machine = Machine::new();
    let scaling = json!({"target": 1, "target-utilization-percentage": 100, "max-scale": 3});
    let config = machine.config([machine.app("0s", json!({"annotations": scaling}))]);
    let mut first = machine.run(&config, &[]).await;
    let clients = machine.ingress().clients(6, Duration::from_millis(100));
    first.reaches("app", &[("ready_pods", 3.0)]).await;
    let (knocking, stream) =
        (machine.knock(&[API, FEED, INGRESS]), tokio::spawn(machine.ingress().work(10_000)));
    clients.go_on().await;

    let mut second = machine.run(&config, &["--take-over"]).await;
    let mut third = machine.run(&config, &["--take-over"]).await;
    assert!(stream.await.unwrap().is_served());
    assert_eq!((first.exit_code().await, second.exit_code().await), (Some(0), Some(0)));
    third.reaches("app", &[("ready_pods", 3.0)]).await;
    clients.stop_with_none_lost().await;
    knocking.await;
    assert_eq!(machine.starts().into_iter().max(), Some(2));

    third.signal("TERM");
    assert_eq!(third.exit_code().await, Some(0));
    let recording = machine.files.path("recording");
    let decisions = Outcome::of(burstscale(&["replay", "-o", "json"]).arg(recording)).json();
    let desired = Vec::from_iter(decisions.iter().filter_map(|it| it["desired_pods"].as_u64()));
    assert!(desired.is_sorted() && desired.last() == Some(&3), "{desired:?}");
    json_lines(&fs::read_to_string(machine.files.path("access.log")).unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn old_pods_serve_until_new_ones_are_ready_and_the_old_daemons_death_costs_only_its_pods() {
    let machine = Machine::new();
    let old = machine.run(&machine.config([machine.app("0s", json!({}))]), &[]).await;
    let old_pod = machine.ingress().work(0).await.port();
    let waits = format!("until test -e go; do sleep 0.1; done; exec '{BINARY}' example-app");
    let slow = machine.app("0s", json!({"command": waits}));
    let (moved, flag) = (json!({"listen": machine.at(API + 10)}), format!("--take-over={}", machine.at(API)));
    let new = machine.run(&with(machine.config([slow]), moved), &[&flag]).await;
    until("the old address to close", || std::net::TcpStream::connect(machine.at(API)).is_err()).await;
    assert_eq!(machine.ingress().work(0).await.port(), old_pod);

    old.signal("KILL");
    new.eventually_logs("the old daemon has ended").await;
    let held = tokio::spawn(machine.ingress().work(0));
    machine.files.write("go", "");
    assert_ne!(held.await.unwrap().port(), old_pod);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_gpu_passes_from_daemon_to_daemon_and_no_held_request_is_lost() {
    let machine = Machine::new();
    let model = |name| machine.config([machine.app("3s", json!({"name": name, "budget": "gpu"}))]);
    let mut first = machine.run(&model("app"), &[]).await;
    let held = tokio::spawn(machine.ingress().work(0));
    until("a pod to start", || machine.starts() == [0]).await;
    let mut second = machine.run(&model("app"), &["--take-over"]).await;
    assert!(held.await.unwrap().is_served());
    assert_eq!(first.exit_code().await, Some(0));

    let stream = tokio::spawn(machine.ingress().work(6000));
    second.reaches("app", &[("sidecar_open_requests", 1.0)]).await;
    let knocking = machine.knock(&[INGRESS]);
    let _third = machine.run(&model("renamed"), &["--take-over"]).await;
    assert!(stream.await.unwrap().is_served());
    assert_eq!(second.exit_code().await, Some(0));
    knocking.await;
    assert_eq!(machine.starts(), [0, 0, 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_daemon_that_is_unasked_or_cannot_start_changes_nothing() {
    let machine = Machine::new();
    let config = machine.config([machine.app("0s", json!({}))]);
    let old = Daemon::run(&config).await;
    let (pod, knocking) = (machine.ingress().work(0).await.port(), machine.knock(&[API, INGRESS]));
    let taken = TcpListener::bind(machine.at(0)).unwrap();
    let other = machine.app("0s", json!({"name": "other", "listen": taken.local_addr().unwrap()}));
    let nobody = format!("--take-over={}", machine.at(1));
    for (config, flags, code, message) in [
        (&config, &[][..], 1, "add --take-over"),
        (&json!({"revisions": 1}), &["--take-over"], 2, "revisions"),
        (
            &machine.config([machine.app("0s", json!({})), other]),
            &["--take-over"],
            1,
            "shop/other: cannot listen",
        ),
        (&config, &[nobody.as_str()], 1, "no daemon"),
    ] {
        let outcome = Outcome::of(&mut machine.command(config, flags));
        assert!(outcome.code == Some(code) && outcome.stderr.contains(message), "{outcome}");
    }
    old.eventually_logs("did not take over").await;
    knocking.await;
    assert_eq!((machine.ingress().work(0).await.port(), machine.starts()), (pod, vec![0]));

    // The old daemon is in charge of its pods again.
    old.rewrite_config(machine.config([machine.app("1ms", json!({}))]));
    until("a rollout", || machine.starts() == [0, 1]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_daemon_starts_while_the_last_one_is_still_stopping() {
    let machine = Machine::new();
    let config = machine.config([machine.app("0s", json!({"budget": "gpu"}))]);
    let mut old = machine.run(&config, &[]).await;
    let stream = tokio::spawn(machine.ingress().work(6000));
    old.reaches("app", &[("sidecar_open_requests", 1.0)]).await;
    old.signal("TERM");
    old.eventually_logs("waiting for local requests").await;
    let _new = machine.run(&config, &[]).await;
    assert!(machine.ingress().work(0).await.is_served() && stream.await.unwrap().is_served());
    assert_eq!(old.exit_code().await, Some(0));
    until("the new daemon's pod", || machine.starts() == [0, 0]).await;
}

/// Ends a daemon that is not our child.
struct MainProcess(Pid);

impl Drop for MainProcess {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::KILL);
    }
}

/// The test plays systemd: it sets `NOTIFY_SOCKET`, sends SIGHUP as `ExecReload` does, and follows `MAINPID`.
#[tokio::test(flavor = "multi_thread")]
async fn a_reload_under_systemd_upgrades_to_the_binary_on_disk() {
    let machine = Machine::new();
    let (program, notify) = (machine.files.path("burstscale"), machine.files.path("notify"));
    let install = |binary: &std::path::Path| {
        let _ = fs::remove_file(&program);
        symlink(binary, &program).unwrap();
    };
    let release = |name: &str, script: &str| {
        let path = machine.files.write(name, format!("#!/bin/bash\n{script}\n"));
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        install(&path);
    };
    install(BINARY.as_ref());
    let systemd = UnixDatagram::bind(&notify).unwrap();
    let path = machine.files.write("config.yaml", machine.config([machine.app("0s", json!({}))]));
    let mut command = Command::new(&program);
    command.env_clear().env("NOTIFY_SOCKET", &notify).args(["run", "--config"]).arg(path);
    let mut first = Daemon::start(command, Scratch::new()).await;
    let knocking = machine.knock(&[API, INGRESS]);

    first.signal("HUP");
    first.eventually_logs("reloaded the config").await;
    assert!(!first.log().contains("the binary has changed"));
    release("broken", "exit 1");
    first.signal("HUP");
    first.eventually_logs("cannot upgrade").await;

    let mut daemons = Vec::<MainProcess>::new();
    for name in ["second", "third"] {
        release(name, &format!("exec -a \"$0\" '{BINARY}' \"$@\""));
        let old = daemons.last().map_or(Pid::from_raw(first.id().cast_signed()).unwrap(), |main| main.0);
        kill_process(old, Signal::HUP).unwrap();
        let mut message = Vec::with_capacity(64);
        tokio::time::timeout(DEADLINE, systemd.recv_buf(&mut message)).await.unwrap().unwrap();
        let pid = str::from_utf8(&message).unwrap().strip_prefix("MAINPID=").unwrap().trim();
        daemons.push(MainProcess(Pid::from_raw(pid.parse().unwrap()).unwrap()));
        // systemd supervises only a main process that has fallen to it as an orphan.
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        assert!(!status.contains(&format!("PPid:\t{}\n", old.as_raw_pid())), "{status}");
    }
    assert_eq!(first.exit_code().await, Some(0));
    until("both old daemons to end", || first.log().matches("the old daemon has ended").count() == 2).await;
    knocking.await;
}
