use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;

use crate::support::*;

/// A connection whose request the server has accepted, and whose body it is waiting for.
fn begin_request(server: &Server, body: &str) -> TcpStream {
    let mut connection = TcpStream::connect(&server.http).unwrap();
    let headers = format!("Content-Length: {}\r\nExpect: 100-continue", body.len());
    write!(connection, "POST {DEMO_INFER} HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
    let mut interim = [0; 25];
    connection.read_exact(&mut interim).unwrap();
    assert_eq!(&interim, b"HTTP/1.1 100 Continue\r\n\r\n");
    connection
}

#[test]
fn a_signal_lets_a_request_finish_and_exits_cleanly() {
    for signal in [Signal::INT, Signal::TERM] {
        let mut server = Server::start(&[]);
        let body = demo_request().to_string();
        let mut connection = begin_request(&server, &body);

        server.signal(signal);
        assert_mentions(&server.next_log_line(), &["stopping"]);
        connection.write_all(body.as_bytes()).unwrap();
        let mut reply = String::new();
        connection.read_to_string(&mut reply).unwrap();
        assert_mentions(&reply, &["HTTP/1.1 200", "\"data\":[7]"]);

        let (status, log) = server.wait();
        assert_eq!((status.code(), log.as_str()), (Some(0), ""));
    }
}

#[test]
fn a_second_signal_does_not_wait_for_a_stalled_client() {
    let mut server = Server::start(&[]);
    let _stalled = begin_request(&server, "never sent");
    server.signal(Signal::INT);
    assert_mentions(&server.next_log_line(), &["stopping"]);
    server.signal(Signal::INT);
    let (status, log) = server.wait();
    assert_eq!(status.code(), Some(0));
    assert_mentions(&log, &["still open"]);
}

#[test]
fn a_port_that_is_taken_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let done =
        sampan().args(["serve", "--http", "127.0.0.1:0", "--grpc", &address]).output().unwrap();
    assert_eq!(done.status.code(), Some(1));
    assert_mentions(&String::from_utf8_lossy(&done.stderr), &["--grpc", &address]);
}
