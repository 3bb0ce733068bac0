//! The fast path and hyper share clients' connections and the app's, and must look the same to both.

use http::Response;
use http_body_util::BodyExt;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::app::App;
use super::client::{full, read_until_closed, send_raw, soon};
use super::proxy::Proxy;

/// Sends the connection to hyper, and is otherwise harmless.
const FOR_HYPER: &str = "Expect: nothing\r\n";

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines = Vec::from_iter(text.lines().map(|it| if it.starts_with("date: ") { "date" } else { it }));
    lines.sort_unstable();
    lines
}

#[tokio::test]
async fn the_app_and_the_client_see_the_same_by_either_way() {
    let mut app = App::start().await;
    let sidecar = Proxy::sidecar(app.address, 1, &[]).await;
    let mut seen = Vec::new();
    for way in ["", FOR_HYPER] {
        let headers = "Host: a\r\nX-Forwarded-For: 127.0.0.9\r\nKeep-Alive: 5\r\nConnection: close\r\nContent-Length: 2";
        let client =
            send_raw(sidecar.address, &format!("PUT /a?b=%20 HTTP/1.1\r\n{way}{headers}\r\n\r\nhi")).await;
        let mut call = app.next().await;
        call.request.headers_mut().remove("expect");
        let body = call.request.body_mut().collect().await.unwrap().to_bytes();
        let request =
            (call.request.method().clone(), call.request.uri().clone(), call.request.headers().clone());
        let response = Response::builder().status(418).header("connection", "x-a").header("x-a", "1");
        call.answer(response.header("set-cookie", "a").header("set-cookie", "b").body(full("tea")).unwrap());
        let answer = read_until_closed(client).await;
        let refusal =
            send_raw(sidecar.address, &format!("HEAD / HTTP/1.1\r\n{way}Connection: close\r\n\r\n")).await;
        seen.push((request, body, answer, read_until_closed(refusal).await));
    }
    let [fast, hyper] = &seen[..] else { unreachable!() };
    assert_eq!((&fast.0, &fast.1), (&hyper.0, &hyper.1));
    assert_eq!(sorted_lines(&fast.2), sorted_lines(&hyper.2));
    assert_eq!(sorted_lines(&fast.3), sorted_lines(&hyper.3));
    assert!(fast.2.ends_with("\r\n\r\ntea") && fast.3.contains("bad_host"), "{fast:?}");
}

#[tokio::test]
async fn pipelined_requests_are_answered_in_order_across_the_change_to_hyper() {
    let mut app = App::start().await;
    let sidecar = Proxy::sidecar(app.address, 1, &[]).await;
    let requests = [
        "POST /1 HTTP/1.1\r\nHost: a\r\nContent-Length: 3\r\n\r\none",
        "POST /2 HTTP/1.1\r\nHost: a\r\nContent-Length: 3\r\n\r\ntwo",
        "POST /3 HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nthree\r\n0\r\n\r\n",
        "POST /4 HTTP/1.1\r\nHost: a\r\nConnection: close\r\nContent-Length: 4\r\n\r\nfour",
    ];
    let client = send_raw(sidecar.address, &requests.concat()).await;
    for _ in requests {
        let mut call = app.next().await;
        let body = call.request.body_mut().collect().await.unwrap().to_bytes();
        let echo = format!("<{} {}>\n", call.path(), str::from_utf8(&body).unwrap());
        call.answer(Response::new(full(echo)));
    }
    let answers = read_until_closed(client).await;
    let echoes = Vec::from_iter(answers.lines().filter(|line| line.starts_with('<')));
    assert_eq!(echoes, ["</1 one>", "</2 two>", "</3 three>", "</4 four>"]);
}

#[tokio::test]
async fn a_request_right_behind_a_large_body_loses_no_byte() {
    let mut app = App::start().await;
    let sidecar = Proxy::sidecar(app.address, 1, &[]).await;
    let body = "x".repeat(20_000);
    let request = format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let _client = send_raw(sidecar.address, &request.repeat(2)).await;
    for _ in 0..2 {
        let mut call = app.next().await;
        assert_eq!(call.request.method(), "POST");
        assert!(call.request.body_mut().collect().await.unwrap().to_bytes() == body);
        call.answer(Response::new(full("ok")));
    }
}

#[tokio::test]
async fn requests_of_both_kinds_take_turns_on_one_connection_to_the_app() {
    let app = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let sidecar = Proxy::sidecar(app.local_addr().unwrap(), 1, &[]).await;
    // They all wait for the one seat, so the connection is never idle for long enough to be closed.
    let mut clients = Vec::new();
    for way in ["", FOR_HYPER, "", FOR_HYPER, FOR_HYPER, ""] {
        let request = format!("GET / HTTP/1.1\r\nHost: a\r\n{way}Connection: close\r\n\r\n");
        clients.push(send_raw(sidecar.address, &request).await);
        sidecar.has(1, clients.len() - 1).await;
    }
    let mut only = BufReader::new(soon(app.accept()).await.unwrap().0);
    for client in clients {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert!(soon(only.read_line(&mut head)).await.unwrap() > 0, "the connection was closed");
        }
        only.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok").await.unwrap();
        assert!(read_until_closed(client).await.ends_with("ok"));
    }
}

#[tokio::test]
async fn a_request_is_not_sent_if_its_client_left_while_the_proxy_was_stalled() {
    for on_disconnect in ["cancel", "wait"] {
        let mut app = App::start().await;
        let sidecar = Proxy::sidecar(app.address, 1, &["--on-disconnect", on_disconnect]).await;
        // Leaves an idle connection to the app, to which a request could be written at once.
        let mut client =
            BufReader::new(send_raw(sidecar.address, "HEAD / HTTP/1.1\r\nHost: a\r\n\r\n").await);
        app.next().await.ok();
        soon(client.read_line(&mut String::new())).await.unwrap();
        sidecar.process.signal("STOP");
        client.write_all(b"POST /order HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
        client.shutdown().await.unwrap();
        sidecar.process.signal("CONT");
        sidecar.shows("requests_total", &[("result", "abandoned")], 1).await;
        let _next = send_raw(sidecar.address, "GET /next HTTP/1.1\r\nHost: a\r\n\r\n").await;
        assert_eq!(app.next().await.path(), "/next");
    }
}

#[tokio::test]
async fn a_drain_waits_for_a_request_whose_headers_have_begun() {
    let mut app = App::start().await;
    let sidecar = Proxy::sidecar(app.address, 1, &["--drain-delay", "0s"]).await;
    let mut slow = send_raw(sidecar.address, "GET / HTTP/1.1\r\nHost: a\r\n").await;
    let silent = send_raw(sidecar.address, "").await;
    sidecar.has(0, 0).await;
    sidecar.process.signal("TERM");
    assert_eq!(read_until_closed(silent).await, "");
    slow.write_all(b"\r\n").await.unwrap();
    app.next().await.ok();
    assert!(read_until_closed(slow).await.ends_with("ok"));
}

#[tokio::test]
async fn an_answer_that_breaks_off_at_once_is_still_seen_to_have_begun() {
    let app = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let sidecar = Proxy::sidecar(app.local_addr().unwrap(), 1, &[]).await;
    let client = send_raw(sidecar.address, "\r\nGET / HTTP/1.1\r\nHost: a\r\n\r\n").await;
    let mut pod = soon(app.accept()).await.unwrap().0;
    pod.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\nzz\r\n").await.unwrap();
    let answer = read_until_closed(client).await;
    assert!(answer.starts_with("http/1.1 200") && answer.ends_with("\r\n2\r\nok\r\n"), "{answer}");
}
