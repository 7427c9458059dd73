//! Downloads, from a hub that the test serves on the loopback interface.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::Result;
use hf_hub::Cache;
use serde_json::json;
use tempfile::TempDir;

use crate::assert_fails_with;
use crate::generate::hub::Hub;
use crate::tiny::{Tiny, write_json};

const MODEL: &str = "owner/tiny";

#[derive(Default)]
struct Traffic {
    requests: Vec<String>,
    /// A file whose transfer breaks off half way.
    broken: Option<&'static str>,
}

struct Fixture {
    model: TempDir,
    cache: TempDir,
    endpoint: String,
    traffic: Arc<Mutex<Traffic>>,
}

impl Fixture {
    fn serving(tiny: &Tiny) -> Self {
        let (model, traffic) = (tiny.write(), Arc::<Mutex<Traffic>>::default());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}/", listener.local_addr().unwrap());
        let (folder, shared) = (model.path().to_owned(), traffic.clone());
        thread::spawn(move || listener.incoming().for_each(|client| answer(client.unwrap(), &folder, &shared)));
        Self { model, cache: TempDir::new().unwrap(), endpoint, traffic }
    }

    fn locate(&self, model: &str) -> Result<PathBuf> {
        Hub::new(&self.endpoint, Cache::new(self.cache.path().to_owned())).locate(model)
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.traffic.lock().unwrap().requests)
    }

    fn assert_is_copied_to(&self, folder: &Path) {
        for entry in fs::read_dir(self.model.path()).unwrap().map(Result::unwrap) {
            assert!(fs::read(folder.join(entry.file_name())).unwrap() == fs::read(entry.path()).unwrap(), "{entry:?}");
        }
    }
}

fn answer(mut client: TcpStream, folder: &Path, traffic: &Mutex<Traffic>) {
    let lines = BufReader::new(&client).lines().map(Result::unwrap);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let path = head[0].split(' ').nth(1).unwrap();
    let name = path.rsplit('/').next().unwrap();
    let mut traffic = traffic.lock().unwrap();
    traffic.requests.push(name.to_owned());

    let (status, mut body) = match fs::read(folder.join(name)) {
        Ok(body) if path.starts_with(&format!("/{MODEL}/resolve/")) => ("200 OK", body),
        _ => ("404 Not Found", Vec::new()),
    };
    let headers = format!("content-length: {}\r\nx-repo-commit: c0ffee\r\nconnection: close", body.len());
    if head[0].starts_with("HEAD") {
        body.clear();
    } else if traffic.broken == Some(name) {
        body.truncate(body.len() / 2);
    }
    client.write_all(&[format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n").into_bytes(), body].concat()).unwrap();
}

#[test]
fn a_model_is_downloaded_once_and_then_needs_no_request() {
    for shards in [1, 3] {
        let mut tiny = Tiny::plain();
        tiny.shards = shards;
        let hub = Fixture::serving(&tiny);
        write_json(hub.model.path(), "special_tokens_map.json", &json!({}));
        let folder = hub.locate(MODEL).unwrap();
        assert_eq!(folder, hub.cache.path().join("models--owner--tiny/snapshots/c0ffee"));
        hub.assert_is_copied_to(&folder);

        hub.take_requests();
        assert_eq!(hub.locate(MODEL).unwrap(), folder);
        assert_eq!(hub.take_requests(), [""; 0]);
    }
}

#[test]
fn a_broken_download_is_an_error_and_the_next_attempt_mends_it() {
    let hub = Fixture::serving(&Tiny::plain());
    hub.traffic.lock().unwrap().broken = Some("model.safetensors");
    assert_fails_with(hub.locate(MODEL), "cannot download model.safetensors");
    hub.traffic.lock().unwrap().broken = None;
    hub.assert_is_copied_to(&hub.locate(MODEL).unwrap());
}

#[test]
fn concurrent_runs_download_the_weights_once() {
    let hub = Fixture::serving(&Tiny::plain());
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| hub.assert_is_copied_to(&hub.locate(MODEL).unwrap()));
        }
    });
    assert_eq!(hub.take_requests().iter().filter(|name| *name == "model.safetensors").count(), 1);
}

#[test]
fn an_unsupported_model_is_refused_before_its_weights_are_downloaded() {
    let hub = Fixture::serving(&Tiny::new(json!({ "model_type": "gemma" })));
    assert_fails_with(hub.locate(MODEL), "model_type \"gemma\"");
    assert!(hub.take_requests().iter().all(|name| name == "config.json"));
}

#[test]
fn a_wrong_name_is_explained() {
    let hub = Fixture::serving(&Tiny::plain());
    assert_fails_with(hub.locate("owner/other"), "there is no such model");
    assert_fails_with(hub.locate("./no/such/folder"), "neither a folder nor an owner/name");
    assert_fails_with(hub.locate(hub.model.path().join("config.json").to_str().unwrap()), "is a file");
}
