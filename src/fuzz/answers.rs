//! The scraper's fast path: whatever it takes for a whole answer, hyper reads the same way.

use http::header::CONTENT_TYPE;
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::{Builder, Runtime};

use super::{Target, texts};
use crate::net::socket;
use crate::scrape::whole_answer;

thread_local! {
    static RUNTIME: Runtime = Builder::new_current_thread().build().unwrap();
}

pub const ANSWERS: Target = Target {
    name: "answers",
    seeds: || {
        texts(&[
            "HTTP/1.1 200 OK\r\nContent-Type: application/protobuf\r\nDate: Thu, 15 Jan 2026 10:00:00 GMT\r\nContent-Length: 2\r\n\r\nhi",
            "HTTP/1.1 200 \ncontent-length:0\nX-Connection: close\nX-Transfer-Encoding: chunked\nKeep-Alive: timeout=5\n\n",
            "HTTP/1.1 200 Fine, thanks\r\nContent-Length: 10\r\nContent-Type: a\r\nContent-Type: b\r\nUpgrade: h2c\r\n\r\n0\r\n\r\n0\r\n\r\n",
        ])
    },
    check: |answer| {
        let (content_type, body) = whole_answer(answer)?;
        let read = RUNTIME.with(|runtime| runtime.block_on(by_hyper(answer)));
        assert_eq!(read.unwrap(), (StatusCode::OK, content_type.to_vec(), body.to_vec()));
        Some(())
    },
};

/// The status, content type and body, of an answer after which the connection can be used again.
async fn by_hyper(answer: &[u8]) -> anyhow::Result<(StatusCode, Vec<u8>, Vec<u8>)> {
    let (ours, mut pods) = tokio::io::duplex(answer.len() + 1024);
    let pod = async {
        pods.read_u8().await?;
        pods.write_all(answer).await
    };
    let scrape = socket::exchange(ours, Request::default(), async |response| {
        let (head, body) = response.into_parts();
        let content_type = head.headers.get(CONTENT_TYPE).map_or(Vec::new(), |it| it.as_bytes().to_vec());
        anyhow::Ok((head.status, content_type, body.collect().await?.to_bytes().to_vec()))
    });
    let (written, scraped) = tokio::join!(pod, scrape);
    let (read, connection) = written.map(|()| scraped)??;
    anyhow::ensure!(connection.is_some(), "hyper would not use the connection again");
    read
}
