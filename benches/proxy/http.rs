//! One request at a time, with no client library between the clock and the socket.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

/// How an activator knows the revision `app`.
pub const HOST: &str = "app.default";
const PATIENCE: Duration = Duration::from_secs(10);
/// Bounds how late `until_ok` notices a server, and so the error of a direct start's time.
const RETRY: Duration = Duration::from_micros(200);

/// For servers that cannot say which port they took.
pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

/// Gives the whole response. Anything but a 200 is an error.
pub fn get(address: SocketAddr, path: &str) -> Result<String> {
    let request = format!("GET {path} HTTP/1.1\r\nHost: {HOST}\r\nConnection: close\r\n\r\n");
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(request.as_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    ensure!(response.starts_with("HTTP/1.1 200 "), "{address} answered {response:?}");
    Ok(response)
}

pub fn until_ok(address: SocketAddr, path: &str) -> Result<()> {
    until(|| get(address, path).map(drop)).with_context(|| format!("no 200 from {address} in {PATIENCE:?}"))
}

pub fn until_listening(address: SocketAddr) -> Result<()> {
    until(|| Ok(TcpStream::connect(address).map(drop)?)).with_context(|| format!("{address} is not open"))
}

fn until(succeeds: impl Fn() -> Result<()>) -> Result<()> {
    let began = Instant::now();
    loop {
        match succeeds() {
            Err(_) if began.elapsed() < PATIENCE => thread::sleep(RETRY),
            result => return result,
        }
    }
}
