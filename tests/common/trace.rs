//! Reads a Chrome trace, and checks all that a viewer relies on.

#![allow(dead_code, reason = "each test executable uses a part of this")]

use serde_json::Value;
use std::collections::BTreeMap;

/// A slice or an instant. Times are in nanoseconds.
#[derive(Debug)]
pub struct Event {
    pub track: String,
    pub category: String,
    pub name: String,
    pub start: u64,
    pub end: u64,
    /// The slices around it on its track.
    pub depth: usize,
    pub args: Value,
}

pub struct Trace {
    pub events: Vec<Event>,
    pub clock: String,
}

impl Trace {
    /// Every track must have a name, and its slices must nest.
    pub fn parse(bytes: impl AsRef<[u8]>) -> Self {
        let json: Value = serde_json::from_slice(bytes.as_ref()).unwrap();
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let time = |value: &Value| (value.as_f64().unwrap() * 1000.0).round() as u64;
        let mut tracks = BTreeMap::<_, (String, Vec<&Value>)>::new();
        for event in json["traceEvents"].as_array().unwrap() {
            let track = (event["pid"].as_u64().unwrap(), event["tid"].as_u64().unwrap());
            match (event["ph"].as_str().unwrap(), event["name"].as_str().unwrap()) {
                ("M", "process_name") => {}
                ("M", "thread_name") => {
                    assert!(tracks.insert(track, (text(&event["args"]["name"]), Vec::new())).is_none())
                }
                ("X" | "i", _) => tracks.get_mut(&track).unwrap().1.push(event),
                other => panic!("{other:?}"),
            }
        }
        let mut events = Vec::new();
        for (track, mut own) in tracks.into_values() {
            own.sort_by_key(|event| time(&event["ts"]));
            let mut open = Vec::new();
            for event in own {
                let start = time(&event["ts"]);
                let end = start + if event["ph"] == "X" { time(&event["dur"]) } else { 0 };
                open.retain(|&outer| outer > start);
                assert!(open.iter().all(|&outer| end <= outer), "{event} does not nest");
                let (category, name, args) = (text(&event["cat"]), text(&event["name"]), event["args"].clone());
                events.push(Event { track: track.clone(), category, name, start, end, depth: open.len(), args });
                open.push(end);
            }
        }
        Self { events, clock: text(&json["otherData"]["clock"]) }
    }

    pub fn named(&self, name: &str) -> Vec<&Event> {
        self.events.iter().filter(|event| event.name == name).collect()
    }
}
