//! A server that streams as a model server does, an event for each token, and its clients.

use std::{net::SocketAddr, thread, time::Duration};

use anyhow::{Result, ensure};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    runtime::Builder,
    task::JoinSet,
};

use crate::http::{HOST, free_address};

const STREAMS: u32 = 200;
const EVENTS_A_SECOND: u32 = 50;
/// Its one `}` is how a client counts it, wherever a proxy ends its chunks.
const EVENT: &str = "data: {\"index\":0,\"content\":\" token\",\"finish_reason\":null}\n\n";

/// `GET /N` gives N events. It runs until the benchmark ends.
pub fn serve() -> Result<SocketAddr> {
    let (runtime, address) = (Builder::new_current_thread().enable_all().build()?, free_address()?);
    let listener = runtime.block_on(TcpListener::bind(address))?;
    thread::spawn(move || {
        runtime.block_on(async {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(answer(stream));
            }
        });
    });
    Ok(address)
}

async fn answer(stream: TcpStream) -> Result<()> {
    stream.set_nodelay(true)?;
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await? > 0 {}
    let events: u32 = head.split([' ', '/']).nth(2).unwrap_or_default().parse()?;
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n";
    stream.write_all(head.as_bytes()).await?;
    let chunk = format!("{:x}\r\n{EVENT}\r\n", EVENT.len());
    let mut pace = tokio::time::interval(Duration::from_secs(1) / EVENTS_A_SECOND);
    for _ in 0..events {
        pace.tick().await;
        stream.write_all(chunk.as_bytes()).await?;
    }
    Ok(stream.write_all(b"0\r\n\r\n").await?)
}

/// Gives the number of events, which is all that were asked for.
pub fn read(proxy: SocketAddr, seconds: u32) -> Result<f64> {
    let events = seconds * EVENTS_A_SECOND;
    let read = move |index| async move {
        // The streams are out of step, as real ones are.
        tokio::time::sleep(Duration::from_secs(1) / EVENTS_A_SECOND * index / STREAMS).await;
        let (mut stream, mut response) = (TcpStream::connect(proxy).await?, Vec::new());
        let request = format!("GET /{events} HTTP/1.1\r\nHost: {HOST}\r\nConnection: close\r\n\r\n");
        stream.write_all(request.as_bytes()).await?;
        stream.read_to_end(&mut response).await?;
        let got = response.iter().filter(|&&byte| byte == b'}').count();
        ensure!(got == events as usize, "{got} of {events} events came");
        Ok(())
    };
    let all = async { JoinSet::from_iter((0..STREAMS).map(read)).join_all().await };
    Builder::new_current_thread().enable_all().build()?.block_on(all).into_iter().collect::<Result<()>>()?;
    Ok((STREAMS * events).into())
}
