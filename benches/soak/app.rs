//! The app in each pod, and its log of arrivals.

use std::{
    convert::Infallible,
    fs::{self, File},
    io::{self, Write},
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use http::{Request, Response, StatusCode, Version};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::net::TcpListener;

use crate::{
    ledger::Arrivals,
    payload::{Body, Flaw, PLAN, Plan},
    support::process::Worker,
};

pub const PORT: u16 = 8080;

/// Dropping it kills the app.
pub async fn start(ip: Ipv4Addr, log: PathBuf) -> Worker {
    let start = move || {
        let mut app = Worker::spawn("app")?;
        app.ask(&format!("{ip} {}", log.display())).map(|_| app)
    };
    tokio::task::spawn_blocking(start).await.unwrap().expect("cannot start an app")
}

pub fn arrivals(log: &Path) -> Arrivals {
    let mut arrivals = Arrivals::new();
    for line in fs::read_to_string(log).unwrap_or_default().lines() {
        let (id, ip) = line.split_once(' ').unwrap();
        arrivals.entry(id.parse().unwrap()).or_default().push(ip.parse().unwrap());
    }
    arrivals
}

pub async fn serve() -> Result<Infallible> {
    let line = io::stdin().lines().next().context("no input")??;
    let (ip, log) = line.split_once(' ').context("no log")?;
    let (ip, log) = (ip.parse::<Ipv4Addr>()?, Arc::new(File::options().create(true).append(true).open(log)?));
    let listener = TcpListener::bind((ip, PORT)).await?;
    println!("listening");
    loop {
        let ((stream, _), log) = (listener.accept().await?, log.clone());
        stream.set_nodelay(true)?;
        let service = service_fn(move |request| answer(request, ip, log.clone()));
        tokio::spawn(async move {
            auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await
        });
    }
}

async fn answer(request: Request<Incoming>, ip: Ipv4Addr, log: Arc<File>) -> Result<Response<Body>> {
    let plan: Plan = serde_json::from_slice(request.headers().get(PLAN).context("no plan")?.as_bytes())?;
    // One unbuffered write, before anything else: a kill cannot lose it, nor another app's line split it.
    (&*log).write_all(format!("{} {ip}\n", plan.id).as_bytes())?;
    let is_h2c = request.version() == Version::HTTP_2;
    match plan.upload.check(plan.id, is_h2c, request.into_body()).await {
        Ok(()) => {}
        Err(Flaw::Cut(error)) => return Err(error),
        Err(Flaw::Wrong(how)) => {
            let body = Full::from(format!("the upload: {how}")).boxed_unsync();
            return Ok(Response::builder().status(StatusCode::BAD_REQUEST).body(body)?);
        }
    }
    tokio::time::sleep(plan.work).await;
    Ok(Response::new(plan.answer.body(plan.id, is_h2c)))
}
