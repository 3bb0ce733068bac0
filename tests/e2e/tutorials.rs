//! The commands of the tutorials, taken from their pages and typed into one shell.
//!
//! A block of `sh` must succeed. In a block of `console`, each command after `$` is repeated until it prints
//! the lines that the page shows. The tutorials use fixed ports, so each runs in a network namespace of its own.

use std::collections::VecDeque;
use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use regex::Regex;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};

use crate::install::install_monitoring_crds;
use crate::kubernetes::knative;
use crate::kubernetes::node::enter_the_pod_network;
use crate::support::{
    Answer, BINARY, Cluster, Daemon, Outcome, Scratch, burstscale, path_of, poll, project_file,
};

const IMAGE: &str = concat!("registry.example/burstscale:", env!("CARGO_PKG_VERSION"));
const CURL_IMAGE: &str = "docker.io/curlimages/curl:8.11.1";
const PORT_FORWARD: &str = "kubectl -n burstscale port-forward service/burstscale 9642";

#[tokio::test]
#[ignore = "needs Prometheus, curl, unshare and ip"]
async fn on_one_machine() {
    if !enter_the_pod_network() {
        return;
    }
    let mut tutorial = Tutorial::open("one-machine", &[]);
    tutorial.follow_up_to_and_skip("cargo install").await;
    tutorial.follow_to_the_end().await;
}

#[tokio::test]
#[ignore = "needs root, curl and what tests/node/node-up.sh names"]
async fn adopt_a_service() {
    let node = Node::start();
    let mut shell = node.command("exec");
    shell.arg("bash");
    let mut tutorial = Tutorial::open_in(shell.into(), "tutorials/deployment", &[("IMAGE", IMAGE)]);
    tutorial.follow_up_to_and_skip("docker build").await;
    tutorial.follow_to_the_end().await;
}

#[tokio::test]
#[ignore = "needs etcd, Kubernetes, curl, unshare and ip"]
async fn beside_knative() {
    if !enter_the_pod_network() {
        return;
    }
    let cluster = Cluster::start().await;
    cluster.install_knative_crds().await;
    install_monitoring_crds(&cluster).await;
    for command in [
        "create namespace shop",
        "create namespace knative-serving",
        "create -n knative-serving configmap config-observability",
        "create -n knative-serving deployment activator --image=none",
    ] {
        cluster.kubectl(&Vec::from_iter(command.split(' '))).await;
    }
    let mut cart = knative::autoscaler("cart-00001", json!({}));
    cart["status"]["desiredScale"] = 1.into();
    cluster.apply(&cart).await;
    let _pod = knative::pod(&cluster, "cart-00001", Answer::load(12.0)).await;

    let kubeconfig = cluster.admin_kubeconfig();
    let mut tutorial = Tutorial::open("beside-knative", &[("KUBECONFIG", kubeconfig.to_str().unwrap())]);
    tutorial.follow_up_to_and_skip(PORT_FORWARD).await;
    let _daemon = run_the_installed_daemon(&cluster).await;
    tutorial.follow_to_the_end().await;
    assert!(cluster.writes().is_empty(), "{:?}", cluster.writes());
}

#[test]
fn output_may_differ_from_the_page_only_in_what_is_measured() {
    let shown = "web  3  19.9  -15  proxy\nworked for …";
    assert!(shows("NAME\nweb 3 20.25 -16 proxy panic\nworked for 1s", shown));
    for row in ["web 2 19.9 -15 proxy", "web 3 19.9 15 proxy", "web 3 19.9 -15 serve", "web 3"] {
        assert!(!shows(&format!("{row}\nworked for 1s"), shown), "{row}");
    }
}

/// Whether each line of `shown` begins some line of `output`. A `…` ends what is compared of a line.
/// Loads, which have decimals, and negative EBCs vary from run to run.
fn shows(output: &str, shown: &str) -> bool {
    let (load, negative) = (Regex::new(r"\d+\.\d+").unwrap(), Regex::new(r"\s[-−]\d+").unwrap());
    let words = |line: &str| {
        let line = load.replace_all(line.split('…').next().unwrap(), "LOAD");
        Vec::from_iter(negative.replace_all(&line, " NEGATIVE").split_whitespace().map(str::to_owned))
    };
    shown.lines().map(words).all(|start| output.lines().any(|line| words(line).starts_with(&start)))
}

enum Step {
    Run(String),
    Await { command: String, shown: String },
}

fn steps(markdown: &str) -> VecDeque<Step> {
    let (mut steps, mut events) =
        (VecDeque::new(), pulldown_cmark::TextMergeStream::new(Parser::new(markdown)));
    while let Some(event) = events.next() {
        let Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) = event else { continue };
        let Some(Event::Text(block)) = events.next() else { panic!("an empty block of {language}") };
        match &*language {
            "sh" => steps.push_back(Step::Run(block.to_string())),
            "console" => steps.extend(format!("\n{block}").split("\n$ ").skip(1).map(|exchange| {
                let (command, shown) = exchange.split_once('\n').expect("a command with no output");
                Step::Await { command: command.to_owned(), shown: shown.to_owned() }
            })),
            _ => panic!("no test would follow a block of {language:?}"),
        }
    }
    steps
}

/// A reader's shell and the steps that are left. Dropping it kills the shell and its background jobs.
pub struct Tutorial {
    steps: VecDeque<Step>,
    shell: Child,
    exit_codes: BufReader<ChildStdout>,
    files: Scratch,
    commands_typed: usize,
}

impl Tutorial {
    fn open(name: &str, variables: &[(&str, &str)]) -> Self {
        Self::open_in(Command::new("bash"), &format!("tutorials/{name}"), variables)
    }

    /// A guide is followed in an empty directory.
    pub async fn open_guide(name: &str, variables: &[(&str, &str)]) -> Self {
        let mut guide = Self::open_in(Command::new("bash"), &format!("guides/{name}"), variables);
        guide.follow(Step::Run("cd".to_owned())).await;
        guide
    }

    fn open_in(mut shell: Command, name: &str, variables: &[(&str, &str)]) -> Self {
        let page = fs::read_to_string(project_file(&format!("docs/{name}.md"))).unwrap();
        let files = Scratch::new();
        let installed = Path::new(BINARY).parent().unwrap().display();
        let mut shell = shell
            .current_dir(project_file(""))
            .env_clear()
            .env("PATH", format!("{installed}:{}", std::env::var("PATH").unwrap()))
            .envs([("HOME", files.path("")), ("TMPDIR", files.path(""))])
            .envs(variables.iter().copied())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let exit_codes = BufReader::new(shell.stdout.take().unwrap());
        Self { steps: steps(&page), shell, exit_codes, files, commands_typed: 0 }
    }

    /// Stops at the block that has `command`, which the page must declare to be untested, and leaves it out.
    async fn follow_up_to_and_skip(&mut self, command: &str) {
        loop {
            match self.steps.pop_front().unwrap_or_else(|| panic!("the page has no {command:?}")) {
                Step::Run(script) if script.contains(command) => return,
                step => self.follow(step).await,
            }
        }
    }

    /// Stops after the block that has `command`.
    pub async fn follow_through(&mut self, command: &str) {
        while let Some(step) = self.steps.pop_front() {
            let (Step::Run(script) | Step::Await { command: script, .. }) = &step;
            let is_last = script.contains(command);
            self.follow(step).await;
            if is_last {
                return;
            }
        }
        panic!("the page has no {command:?}");
    }

    async fn follow_to_the_end(&mut self) {
        assert!(!self.steps.is_empty(), "the page has no further step");
        while let Some(step) = self.steps.pop_front() {
            self.follow(step).await;
        }
    }

    async fn follow(&mut self, step: Step) {
        match step {
            Step::Run(script) => {
                let (succeeded, output) = self.type_in(&script).await;
                assert!(succeeded, "{script}\nfailed with:\n{output}");
            }
            Step::Await { command, shown } => {
                let mut last = String::new();
                let matched = poll(async || {
                    let succeeded;
                    (succeeded, last) = self.type_in(&command).await;
                    (succeeded && shows(&last, &shown)).then_some(())
                });
                assert!(matched.await.is_some(), "$ {command}\n{last}\nbut the page shows:\n{shown}");
            }
        }
    }

    /// Gives whether every command of `script` succeeded, and what they printed.
    async fn type_in(&mut self, script: &str) -> (bool, String) {
        // A file for each script, because a background job goes on writing to the one that it started with.
        self.commands_typed += 1;
        let output = self.files.path(format!("output-{}", self.commands_typed));
        let input =
            format!("code=0; trap 'code=$?' ERR; {{\n{script}\n}} </dev/null >{output:?} 2>&1; echo $code\n");
        self.shell.stdin.as_mut().unwrap().write_all(input.as_bytes()).await.unwrap();
        let mut code = String::new();
        let ended = tokio::time::timeout(Duration::from_secs(300), self.exit_codes.read_line(&mut code));
        ended.await.unwrap_or_else(|_| panic!("{script}\nnever ended")).unwrap();
        (code == "0\n", fs::read_to_string(output).unwrap_or_default())
    }
}

impl Drop for Tutorial {
    fn drop(&mut self) {
        if let Some(group) = self.shell.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// Stands in for the daemon's pod and the port-forward: the installed config and rights, on the default port.
async fn run_the_installed_daemon(cluster: &Cluster) -> Daemon {
    let config_map = cluster.get(&path_of("v1", "ConfigMap", "burstscale", "burstscale")).await;
    let config = serde_saphyr::from_str(config_map["data"]["burstscale.yaml"].as_str().unwrap()).unwrap();
    let mut command = burstscale(&[]);
    command.env("KUBECONFIG", cluster.kubeconfig_for("burstscale", "burstscale").await);
    // In a pod, the Lease's namespace would be the pod's own.
    command.env("BURSTSCALE_KUBERNETES__LEASE_NAMESPACE", "burstscale");
    Daemon::run_as(command, &config).await
}

/// A cluster with a real node, in namespaces of its own. Dropping it ends every pod.
struct Node(Scratch);

impl Node {
    fn start() -> Self {
        let node = Self(Scratch::new());
        Outcome::of(&mut node.command("up")).text();
        let stripped = node.0.path("burstscale");
        Outcome::of(std::process::Command::new("strip").arg("-o").arg(&stripped).arg(BINARY)).text();
        for (image, program) in [(IMAGE, &*stripped), (CURL_IMAGE, Path::new("/usr/bin/curl"))] {
            Outcome::of(node.command("image").arg(image).arg(program)).text();
        }
        node
    }

    fn command(&self, verb: &str) -> std::process::Command {
        let mut command = std::process::Command::new(project_file("tests/node/node-up.sh"));
        command.arg(verb).arg(self.0.path("node"));
        command
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.command("down").status();
    }
}
