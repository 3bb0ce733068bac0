//! Bodies of a known length that take many reads: the fast path streams uploads, and pipes downloads.

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::client::{read_until_closed, send_raw, soon};
use super::proxy::Proxy;

type Socket = BufReader<TcpStream>;

/// Around the sizes of our buffers, of the part of a body that is kept, and of the least that is piped.
const LENGTHS: [usize; 8] = [1, 16_384, 65_535, 65_536, 80_000, 262_144, 262_145, 3_000_000];
/// More than the sockets on the way hold.
const HUGE: usize = 24 << 20;

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

fn request(length: usize) -> String {
    format!("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n")
}

fn response(length: usize) -> String {
    format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n")
}

async fn head(socket: &mut (impl AsyncBufReadExt + Unpin)) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert!(soon(socket.read_line(&mut head)).await.unwrap() > 0, "it closed after {head:?}");
    }
    head
}

/// Reads the noise of this length.
async fn assert_body(socket: &mut (impl AsyncReadExt + Unpin), length: usize) {
    let mut body = vec![0; length];
    soon(socket.read_exact(&mut body)).await.unwrap();
    assert!(body == noise(length), "a body of {length} bytes was changed");
}

/// A sidecar with one seat, a client that has sent `opening`, and the app's end, which has read the first head.
async fn connected(opening: &str) -> (Proxy, Socket, Socket) {
    let app = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let sidecar = Proxy::sidecar(app.local_addr().unwrap(), 1, &[]).await;
    let client = BufReader::new(send_raw(sidecar.address, opening).await);
    let mut app = BufReader::new(soon(app.accept()).await.unwrap().0);
    head(&mut app).await;
    (sidecar, client, app)
}

#[tokio::test]
async fn bodies_of_every_size_pass_whole_in_both_directions_on_one_connection() {
    let (sidecar, client, mut app) = connected(&request(0)).await;
    let (from_sidecar, mut to_sidecar) = client.into_inner().into_split();
    // Each request follows the one before at once, so a read past a body's end would take from the next.
    let uploads = LENGTHS.map(|length| [request(length).into(), noise(length)].concat()).concat();
    let downloads = LENGTHS.map(|length| [response(length).into(), noise(length)].concat());
    let send = async { to_sidecar.write_all(&uploads).await.unwrap() };
    let serve = async {
        app.write_all(response(0).as_bytes()).await.unwrap();
        for (length, download) in LENGTHS.into_iter().zip(&downloads) {
            assert!(head(&mut app).await.contains(&format!("content-length: {length}\r\n")));
            assert_body(&mut app, length).await;
            app.write_all(download).await.unwrap();
        }
    };
    let receive = async {
        let mut from_sidecar = BufReader::new(from_sidecar);
        for length in [0].into_iter().chain(LENGTHS) {
            assert!(head(&mut from_sidecar).await.starts_with("HTTP/1.1 200 OK\r\n"));
            assert_body(&mut from_sidecar, length).await;
        }
    };
    tokio::join!(send, serve, receive);
    sidecar.shows("requests_total", &[("result", "forwarded")], 1 + LENGTHS.len()).await;
}

#[tokio::test]
async fn a_download_that_the_app_breaks_off_ends_short_and_one_that_the_client_leaves_frees_its_seat() {
    let (_sidecar, mut client, mut app) = connected(&request(0)).await;
    let send =
        async move { app.write_all(&[response(900_000).into(), noise(500_000)].concat()).await.unwrap() };
    let receive = async {
        head(&mut client).await;
        assert_body(&mut client, 500_000).await;
    };
    tokio::join!(send, receive);
    assert_eq!(read_until_closed(client.into_inner()).await, "");

    let (sidecar, mut client, mut app) = connected(&request(0)).await;
    let download = [response(HUGE).into(), noise(HUGE)].concat();
    let (sent, _) = tokio::join!(soon(app.write_all(&download)), async move { head(&mut client).await });
    assert!(sent.is_err());
    sidecar.shows("requests_total", &[("result", "abandoned")], 1).await;
}

#[tokio::test]
async fn an_upload_goes_on_while_its_client_reads_nothing_of_the_answer() {
    let (_sidecar, mut client, app) = connected(&request(HUGE)).await;
    let ((mut from_sidecar, mut to_sidecar), body) = (tokio::io::split(app), noise(HUGE));
    let answer = async { to_sidecar.write_all(&[response(HUGE).as_bytes(), &body].concat()).await.unwrap() };
    let ask = async {
        soon(client.write_all(&body)).await.unwrap();
        head(&mut client).await;
        assert_body(&mut client, HUGE).await;
    };
    tokio::join!(answer, ask, assert_body(&mut from_sidecar, HUGE));
}

#[tokio::test]
async fn an_app_that_has_answered_early_still_gets_the_body_and_both_connections_go_on() {
    let (sidecar, mut client, mut app) = connected(&request(500_000)).await;
    app.write_all(response(0).as_bytes()).await.unwrap();
    assert!(!head(&mut client).await.contains("close"));
    sidecar.has(0, 0).await;
    let rest = [noise(500_000), request(0).into()].concat();
    tokio::join!(async { client.write_all(&rest).await.unwrap() }, assert_body(&mut app, 500_000));
    assert!(head(&mut app).await.starts_with("PUT / "));
}

#[tokio::test]
async fn a_body_that_nobody_takes_is_never_read_as_a_request() {
    let smuggled = request(0);
    let (_sidecar, mut client, mut app) = connected(&request(smuggled.len())).await;
    app.write_all(b"HTTP/1.1 413 No\r\nConnection: close\r\nContent-Length: 0\r\n\r\n").await.unwrap();
    assert!(head(&mut client).await.contains("connection: close"));
    client.write_all(smuggled.as_bytes()).await.unwrap();
    assert_eq!(read_until_closed(client.into_inner()).await, "");

    let (sidecar, _client, _app) = connected(&request(0)).await;
    let no_host = format!("PUT / HTTP/1.1\r\nContent-Length: {}\r\n\r\n", smuggled.len());
    let mut refused = BufReader::new(send_raw(sidecar.address, &no_host).await);
    assert!(head(&mut refused).await.contains("connection: close"));
    refused.write_all(smuggled.as_bytes()).await.unwrap();
    soon(refused.read_to_end(&mut Vec::new())).await.unwrap();
    sidecar.has(1, 0).await;
}

#[tokio::test]
async fn a_client_that_leaves_in_its_upload_or_after_it_is_seen_to() {
    for sent in [100_000, 200_000] {
        let (sidecar, mut client, mut app) = connected(&request(200_000)).await;
        let body = noise(sent);
        tokio::join!(async { client.write_all(&body).await.unwrap() }, assert_body(&mut app, sent));
        drop(client);
        assert_eq!(read_until_closed(app.into_inner()).await, "");
        sidecar.shows("requests_total", &[("result", "abandoned")], 1).await;
    }
}
