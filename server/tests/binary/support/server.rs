//! A running `sampan serve`, and clients for it.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStderr, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use sampan_proto::grpc_inference_service_client::GrpcInferenceServiceClient;
use serde_json::Value;
use tonic::transport::{Channel, Endpoint};
use ureq::Agent;
use ureq::http::{HeaderMap, Response};

use super::{FREE_PORTS, sampan};

pub struct Server {
    process: Child,
    stderr: BufReader<ChildStderr>,
    /// What it logged up to being ready.
    pub log: String,
    pub http: String,
    pub grpc: String,
    agent: Agent,
}

impl Server {
    /// Returns once the server has logged the free ports that it took.
    pub fn start(args: &[&str]) -> Self {
        let mut process = sampan()
            .arg("serve")
            .args(args)
            .args(FREE_PORTS)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut stderr = BufReader::new(process.stderr.take().unwrap());
        let mut log = String::new();
        while !log.contains(" ready ") {
            assert_ne!(stderr.read_line(&mut log).unwrap(), 0, "the server exited:\n{log}");
        }
        let field = |key| log.split_whitespace().find_map(|word| word.strip_prefix(key)).unwrap();
        let (http, grpc) = (field("http=").to_owned(), field("grpc=").to_owned());
        let agent = Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
        Self { process, stderr, log, http, grpc, agent }
    }

    pub fn get(&self, path: &str) -> Reply {
        self.agent.get(format!("http://{}{path}", self.http)).call().unwrap().into()
    }

    pub fn post(&self, path: &str, document: &Value) -> Reply {
        self.post_bytes(path, &[], document.to_string().as_bytes())
    }

    /// Sends `tensors` after the JSON.
    pub fn post_binary(&self, path: &str, document: &Value, tensors: &[u8]) -> Reply {
        let json = document.to_string();
        let length = ("Inference-Header-Content-Length", &*json.len().to_string());
        self.post_bytes(path, &[length], &[json.as_bytes(), tensors].concat())
    }

    pub fn post_bytes(&self, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Reply {
        let mut request = self.agent.post(format!("http://{}{path}", self.http));
        for &(name, value) in headers {
            request = request.header(name, value);
        }
        request.send(body).unwrap().into()
    }

    pub async fn grpc_client(&self) -> GrpcInferenceServiceClient<Channel> {
        let endpoint = Endpoint::from_shared(format!("http://{}", self.grpc)).unwrap();
        GrpcInferenceServiceClient::new(endpoint.connect().await.unwrap())
    }

    /// The value of the one series of `name` that has all of `labels`, each as `key="value"`.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let text = self.get("/metrics").text();
        let matches = |line: &&str| {
            line.split(['{', ' ']).next() == Some(name) && labels.iter().all(|l| line.contains(l))
        };
        match Vec::from_iter(text.lines().filter(matches))[..] {
            [line] => line.rsplit(' ').next().unwrap().parse().unwrap(),
            _ => panic!("expected one series of {name} with {labels:?} in:\n{text}"),
        }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    pub fn next_log_line(&mut self) -> String {
        let mut line = String::new();
        self.stderr.read_line(&mut line).unwrap();
        line
    }

    /// The exit status, and the rest of the log.
    pub fn wait(mut self) -> (ExitStatus, String) {
        let mut rest = String::new();
        self.stderr.read_to_string(&mut rest).unwrap();
        (self.process.wait().unwrap(), rest)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl From<Response<ureq::Body>> for Reply {
    fn from(response: Response<ureq::Body>) -> Self {
        let (head, mut body) = response.into_parts();
        Self {
            status: head.status.into(),
            headers: head.headers,
            body: body.read_to_vec().unwrap(),
        }
    }
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The body of a success.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text());
        serde_json::from_slice(&self.body).unwrap()
    }

    /// The message of a failure with this status.
    #[track_caller]
    pub fn error(&self, status: u16) -> String {
        assert_eq!(self.status, status, "{}", self.text());
        let body: Value = serde_json::from_slice(&self.body).unwrap();
        body["error"].as_str().unwrap().into()
    }
}
