//! The programs on the request path. Each function returns once its program is ready.

use std::{
    fs,
    net::SocketAddr,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::Result;
use tempfile::TempDir;

use crate::{
    Options,
    http::{HOST, free_address, until_listening, until_ok},
    support::process::{Guard, spawn_listening},
    work::{DOWNLOAD_BYTES, Work},
};

/// The limit is far above the connections, so that every request is counted against a limit and none waits.
pub const HARD_LIMIT: u32 = 1000;

pub struct Server {
    pub guard: Guard,
    pub address: SocketAddr,
    _files: Vec<TempDir>,
}

/// Self-signed, which the load's client does not check.
pub struct Certificate {
    /// The certificate and then its key.
    pem: String,
    _files: TempDir,
}

impl Certificate {
    pub fn new() -> Result<Self> {
        let (files, made) = (tempfile::tempdir()?, rcgen::generate_simple_self_signed([HOST.to_owned()])?);
        let pem = files.path().join("both.pem");
        fs::write(&pem, made.cert.pem() + &made.signing_key.serialize_pem())?;
        Ok(Self { pem: pem.display().to_string(), _files: files })
    }

    pub fn flags(&self) -> Vec<&str> {
        vec!["--tls-cert", &self.pem, "--tls-key", &self.pem, "--plain-stats"]
    }
}

pub fn upstream(program: &Path, work: Work) -> Result<Server> {
    nginx(program, upstream_files(work)?)
}

fn upstream_files(work: Work) -> Result<NginxFiles> {
    const HELLO: &str = r#"return 200 "hello\n";"#;
    let location = match work {
        Work::Downloads => "root .; try_files /download =404;",
        // A mirror is what makes nginx read the body first. An image is no answer to a POST, hence the error page.
        Work::Uploads => {
            "mirror /hello; client_body_buffer_size 128k; empty_gif; error_page 405 =200 /hello;"
        }
        _ => HELLO,
    };
    let locations = format!("location / {{ {location} }} location = /hello {{ {HELLO} }}");
    let files = NginxFiles::new("", if work == Work::H2c { "http2" } else { "" }, &locations)?;
    fs::write(files.folder.path().join("download"), vec![b'x'; DOWNLOAD_BYTES])?;
    Ok(files)
}

pub fn nginx_proxy(
    program: &Path,
    work: Work,
    upstream: SocketAddr,
    certificate: &Certificate,
) -> Result<Server> {
    const PASS: &str = r#"proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection "";"#;
    let http = format!(
        "upstream app {{ server {upstream}; keepalive 64; keepalive_requests 1000000000; }}
        ssl_certificate {pem}; ssl_certificate_key {pem}; ssl_protocols TLSv1.3;",
        pem = certificate.pem
    );
    let (listen, pass) = match work {
        Work::Http1 | Work::Connections => ("", PASS.to_owned()),
        Work::Tls => ("ssl", PASS.to_owned()),
        // This is the proxy's only way to speak HTTP/2 to an upstream.
        Work::H2c => ("http2", "grpc_pass grpc://app;".to_owned()),
        Work::Events => ("", format!("{PASS} proxy_buffering off;")),
        // By default, nginx would put both kinds of body in temporary files.
        Work::Downloads => {
            ("", format!("{PASS} proxy_buffering off; proxy_buffer_size 128k; proxy_buffers 4 128k;"))
        }
        Work::Uploads => ("", format!("{PASS} client_body_buffer_size 128k;")),
    };
    nginx(program, NginxFiles::new(&http, listen, &format!("location / {{ {pass} }}"))?)
}

pub fn haproxy(
    program: &Path,
    work: Work,
    upstream: SocketAddr,
    certificate: &Certificate,
) -> Result<Server> {
    let (front, back) = match work {
        Work::Http1 | Work::Uploads | Work::Connections => (String::new(), ""),
        Work::Downloads => ("\n option splice-response".to_owned(), ""),
        Work::Tls => (format!("ssl crt {}", certificate.pem), ""),
        Work::H2c => ("proto h2".to_owned(), "proto h2"),
        // Or it would hold events back to send several at once.
        Work::Events => ("\n option http-no-delay".to_owned(), ""),
    };
    haproxy_with(program, 1000, &front, &format!("{upstream} {back}"))
}

/// It keeps the hard limit, and refuses a request once `max_waiting` others wait.
pub fn haproxy_with_a_queue(program: &Path, upstream: SocketAddr, max_waiting: usize) -> Result<Server> {
    let front =
        format!("\n option abortonclose\n http-request return status 503 if {{ queue ge {max_waiting} }}");
    haproxy_with(
        program,
        max_waiting + 2 * HARD_LIMIT as usize,
        &front,
        &format!("{upstream} maxconn {HARD_LIMIT}"),
    )
}

fn haproxy_with(program: &Path, max_clients: usize, front: &str, server: &str) -> Result<Server> {
    let (files, address) = (tempfile::tempdir()?, free_address()?);
    // It would insist on two open files for each client, although one that waits has no second.
    let config = format!(
        "global\n nbthread 1\n maxconn {max_clients}\n no strict-limits
        listen app\n mode http\n timeout client 1h\n timeout server 1h\n timeout connect 5s\n timeout queue 1h\n http-reuse always
        bind {address} {front}\n server app {server}\n"
    );
    let path = files.path().join("haproxy.cfg");
    fs::write(&path, config)?;
    let guard = Guard::spawn(Command::new(program).args(["-db", "-q", "-f"]).arg(path).stdin(Stdio::null()))?;
    until_listening(address)?;
    Ok(Server { guard, address, _files: vec![files] })
}

/// A config for nginx, and what it serves.
struct NginxFiles {
    folder: TempDir,
}

impl NginxFiles {
    /// Without a master, the process that is started is the one worker.
    fn new(http: &str, listen: &str, locations: &str) -> Result<Self> {
        let config = format!(
            "daemon off; master_process off; pid nginx.pid;
            events {{ worker_connections 1024; }}
            http {{
                access_log off; keepalive_requests 1000000000;
                client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
                uwsgi_temp_path .; scgi_temp_path .;
                {http}
                server {{ listen ADDRESS {listen}; {locations} }}
            }}"
        );
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("template.conf"), config)?;
        Ok(Self { folder })
    }

    /// The command line of an nginx that listens on `PORT`, as a local pod must.
    fn command(&self, program: &Path) -> Vec<String> {
        const START: &str = r#"cd "$1" && sed "s/ADDRESS/127.0.0.1:$PORT/" template.conf > nginx.conf &&
            exec "$0" -e stderr -c nginx.conf -p "$1""#;
        let paths = [program, self.folder.path()].map(|path| path.display().to_string());
        ["sh", "-c", START].map(str::to_owned).into_iter().chain(paths).collect()
    }
}

fn nginx(program: &Path, files: NginxFiles) -> Result<Server> {
    let (address, line) = (free_address()?, files.command(program));
    let mut command = Command::new(&line[0]);
    let guard =
        Guard::spawn(command.args(&line[1..]).env("PORT", address.port().to_string()).stdin(Stdio::null()))?;
    until_listening(address)?;
    Ok(Server { guard, address, _files: vec![files.folder] })
}

/// A daemon whose one pod is another upstream. It stays in proxy mode, where both of its limiters do their work.
pub fn local_ingress(options: &Options, work: Work, certificate: &Certificate) -> Result<Server> {
    let (files, address) = (upstream_files(work)?, free_address()?);
    let mut revision = serde_json::json!({
        "command": files.command(&options.nginx),
        "listen": address,
        "container-concurrency": HARD_LIMIT,
        "annotations": {"min-scale": "1", "max-scale": "1", "target-burst-capacity": "-1"},
    });
    if work == Work::Tls {
        revision["tls"] = serde_json::json!({"cert": certificate.pem, "key": certificate.pem});
    }
    let mut daemon = daemon(&options.program, revision)?;
    until_listening(address)?;
    daemon._files.push(files.folder);
    Ok(Server { address, ..daemon })
}

/// Also returns where it serves its load.
pub fn sidecar(program: &Path, upstream: SocketAddr, flags: &[&str]) -> Result<(Server, SocketAddr)> {
    let stats = free_address()?;
    Ok((sidecar_at(program, upstream, stats, flags)?, stats))
}

pub fn sidecar_at(program: &Path, upstream: SocketAddr, stats: SocketAddr, flags: &[&str]) -> Result<Server> {
    let (upstream, limit) = (upstream.to_string(), HARD_LIMIT.to_string());
    let args = ["sidecar", "--upstream", &upstream, "--container-concurrency", &limit];
    proxy(Command::new(program).args(args).args(flags), free_address()?, stats)
}

pub fn activator(program: &Path, daemon: &Server, flags: &[&str]) -> Result<Server> {
    Ok(activator_at(program, daemon, free_address()?, flags)?.0)
}

/// Also returns where it serves its metrics.
pub fn activator_at(
    program: &Path,
    daemon: &Server,
    address: SocketAddr,
    flags: &[&str],
) -> Result<(Server, SocketAddr)> {
    let (daemon, stats) = (daemon.address.to_string(), free_address()?);
    Ok((
        proxy(Command::new(program).args(["activator", "--daemon", &daemon]).args(flags), address, stats)?,
        stats,
    ))
}

fn proxy(command: &mut Command, address: SocketAddr, stats: SocketAddr) -> Result<Server> {
    command.args(["--listen", &address.to_string(), "--stats-listen", &stats.to_string()]);
    let (guard, _) = spawn_listening(command)?;
    until_ok(stats, "/readyz")?;
    Ok(Server { guard, address, _files: Vec::new() })
}

/// A daemon with one revision, `app`, whose other keys are given. The address is that for activators.
pub fn daemon(program: &Path, mut revision: serde_json::Value) -> Result<Server> {
    let (files, address) = (tempfile::tempdir()?, free_address()?);
    revision["name"] = "app".into();
    let config = serde_json::json!({
        "listen": "127.0.0.1:0",
        "activators": {"listen": address},
        "autoscaler": {"allow-zero-initial-scale": true},
        "revisions": [revision],
    });
    let path = files.path().join("burstscale.yaml");
    fs::write(&path, config.to_string())?;
    let (guard, _) = spawn_listening(Command::new(program).args(["run", "--config"]).arg(&path))?;
    Ok(Server { guard, address, _files: vec![files] })
}
